"""Times the first request for each page, each from a server that has just started."""

import http.client
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlencode, urlsplit

from ..cluster import Site, serving
from ..commands import BenchError, output, progress
from ..measure import LENGTH, RUN
from ..rows import storage
from .inputs import WIDE, Inputs, add_up, key
from .times import Times

# One episode in ten is made out to have failed. No state is stored, since no page reads one.
EPISODES = f"""
INSERT INTO store.episode (run, position, episode, actions, states, costs, failure, detail)
SELECT {{key}}, {{position}}, {{episode}}, actions, states[:kept], costs[:kept],
       CASE WHEN kept < {LENGTH} THEN 'pass_crash' END, CASE WHEN kept < {LENGTH} THEN 'made up' END
FROM generate_series(0, {{count}} - 1) AS n
JOIN store.episode ON (run, position, episode) = ({key(RUN)}, 0, n % {storage.EPISODES}),
     LATERAL (SELECT {LENGTH} - (n % 10 = 9)::integer) AS failed (kept)
ORDER BY n
"""

BROAD = f"""
INSERT INTO store.run
    (name, status, config, action_names, llvm_version, toolchain, programs, ir_count, episodes)
SELECT 'broad', status, config, action_names, llvm_version, toolchain, 0, ir_count, 0
FROM store.run WHERE name = '{RUN}';
INSERT INTO store.run_program (run, position, name, content, start_state, start_cost, o3_cost, oz_cost,
                               best_cost, best_actions, best_episode)
SELECT {key("broad")}, n, name || '-' || n, content, start_state, start_cost, o3_cost, oz_cost, best_cost,
       best_actions, 0
FROM store.run_program, generate_series(0, {{count}} - 1) AS n WHERE run = {key(RUN)} AND position = 0
"""


def _get(address: str, path: str, **query: object) -> str:
    connection = http.client.HTTPConnection(address)
    connection.request("GET", f"{path}?{urlencode(query)}")
    answer = connection.getresponse()
    text = answer.read().decode(errors="replace")
    if answer.status != 200:
        raise BenchError(f"the page {path} gave {answer.status}:\n{text[-2000:]}")
    return text


@contextmanager
def _server(site: Site) -> Iterator[str]:
    with serving(site.binary, site.settings, "ui", "--listen=127.0.0.1:0") as server:
        assert server.stdout
        yield urlsplit(server.stdout.readline()).netloc


def _whole(address: str, **query: object) -> None:
    while "Rebuilding this step" in (text := _get(address, "/episode", **query)):
        pass
    if found := re.search('<p class="problem">(.*?)</p>', text):
        raise BenchError(f"a step was not rebuilt: {found[1]}")


def _first_program(site: Site, run: str) -> str:
    return site.sql(f"SELECT name FROM store.run_program WHERE run = {key(run)} AND position = 0")[0]["name"]


def _run_pages(site: Site, run: str, how: str, times: Times) -> None:
    program = _first_program(site, run)
    with _server(site) as address:
        times.take(f"a run{how}", "run", partial(_get, address, "/run", run=run))
        times.take(f"a program{how}", "run", partial(_get, address, "/program", run=run, program=program))


def _episode_pages(site: Site, run: str, kind: str, views: dict[str, str], times: Times) -> None:
    episode = {"run": run, "program": _first_program(site, run), "episode": 0}
    for view, name in views.items():
        with _server(site) as address:
            began = time.perf_counter()
            times.take(
                f"an episode, with {name}", kind, partial(_get, address, "/episode", **episode, view=view)
            )
            _whole(address, **episode, view=view)
            times[f"until {name} is in it"] = kind, (time.perf_counter() - began) * 1e3


@contextmanager
def _live(site: Site, inputs: Inputs, count: int) -> Iterator[None]:
    """The run `live` has one program, keeps every core busy, and has `count` more episodes than it made."""
    options = ["--name=live", "--episodes=1000000000", "--detach", "--seed=1", *storage.FLAGS]
    (source,) = (path for path in inputs.sources if path.stem == _first_program(site, RUN))
    output(site.binary, "run", source, *options, settings=site.settings)
    output(site.binary, "cancel", "live", settings=site.settings)
    site.sql(EPISODES.format(key=key("live"), position=0, episode="n + 1000000", count=count))
    add_up(site, "live")
    site.sql("UPDATE store.run SET episodes = 1000000000 WHERE name = 'live'")
    with serving(site.binary, site.settings, "resume", "live"):
        try:
            while not site.sql("SELECT run FROM progress WHERE run = 'live' AND cores > 0"):
                time.sleep(0.2)
            yield
        finally:
            output(site.binary, "cancel", "live", settings=site.settings)


def time_all(site: Site, inputs: Inputs, times: Times) -> None:
    _run_pages(site, WIDE, "", times)
    _episode_pages(site, "one", "program", {"ir": "the IR diff", "c": "the C diff"}, times)
    _episode_pages(site, RUN, "run", {"hot": "the table of hot functions"}, times)

    count = max(inputs.steps // LENGTH, storage.EPISODES)
    progress(f"  making two more runs of {count:,} episodes")
    # The planner then knows nothing of them, as with any run in its first minute.
    for table in "run_program", "episode":
        site.sql(f"ALTER TABLE store.{table} SET (autovacuum_enabled = false)")
    site.sql(BROAD.format(count=count))
    site.sql(EPISODES.format(key=key("broad"), position="n", episode=0, count=count))
    add_up(site, "broad")
    with _live(site, inputs, count):
        _run_pages(site, "broad", " of one episode a program, cores busy", times)
        _run_pages(site, "live", " of one program, live", times)
        with _server(site) as address:
            times.take("runs, live", "run", partial(_get, address, "/"))
            listed = times.take("findings, cores busy", "run", partial(_get, address, "/findings"))
        with _server(site) as address:
            finding = re.findall(r"/finding\?id=(\w+)", listed)[0]
            times.take("a finding, cores busy", "run", partial(_get, address, "/finding", id=finding))
