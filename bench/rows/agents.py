"""What an agent waits for a step, and what a batch of steps costs, through the Python package."""

import json
import math
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import Any

from .. import programs
from ..cluster import BROKER, COORDINATOR, POSTGRES, WORKERS, Cluster, Site
from ..commands import BenchError, environment, output, progress
from ..context import CORES, Bench
from ..cpu import Snapshot
from ..measure import COMMAND, LENGTH, RUN, measure, seconds_by_part
from ..paths import ROOT, TARGET
from ..programs import CFLAGS, MEDIUM
from ..report import at_least, number, percent, verdict
from . import storage
from .speed import STATIC

AGENT: list[str | Path] = [TARGET / "venv/bin/python", ROOT / "bench/agent.py"]
MOST_ADDED_MS = {"local": 3, "RabbitMQ": 10}
MOST_BUSY_MS = 250
MOST_GROWTH = 2
LEAST_RATIO = 3
LONG, EARLY = 100, 5
BULK_SECONDS = 10
VECTOR_EPISODES = 1024
ROUNDS = 5


def _open(site: Site, name: str, program: Path, length: int = LENGTH) -> None:
    options = ["--policy=agent", f"--name={name}", f"--length={length}", f"--cflags={CFLAGS}", *STATIC]
    output(site.binary, "run", program, *options, settings=site.settings)


def _agent(site: Site, command: str, run: str, count: int) -> Any:
    return json.loads(output(*AGENT, command, run, str(count), settings=site.settings))


@contextmanager
def _stepping(site: Site, run: str, first_seed: int) -> Iterator[list[float]]:
    """An agent takes lone steps meanwhile. Their times are in the list afterwards."""
    times: list[float] = []
    with subprocess.Popen(
        [*AGENT, "until-told", run, str(first_seed)],
        env=environment(site.settings),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as agent:
        assert agent.stdout
        agent.stdout.readline()
        yield times
        answer, _ = agent.communicate()
    if agent.returncode != 0:
        raise BenchError("the agent failed")
    times.extend(json.loads(answer))


def _line(what: str, times: Sequence[float], target: str = "") -> list[str]:
    return [what, f"{len(times):,}", *map(number, [median(times), _p99(times), max(times)]), target]


def _p99(times: Sequence[float]) -> float:
    return sorted(times)[math.ceil(len(times) * 0.99) - 1]


def _busy_line(what: str, times: Sequence[float]) -> list[str]:
    if not times:
        raise BenchError(f"the agent took no step {what}")
    return _line(what, times, verdict(f"99th, {MOST_BUSY_MS} ms", _p99(times) <= MOST_BUSY_MS))


def _await(site: Site, condition: str, deed: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not site.sql(f"SELECT 1 AS holds WHERE (SELECT {condition})"):
        if time.monotonic() > deadline:
            raise BenchError(f"the bulk run did not {deed}")
        time.sleep(0.5)


def _under_bulk(bench: Bench, site: Site) -> list[str]:
    options = ["--name=bulk", "--episodes=1000000", "--detach", f"--cflags={CFLAGS}", *STATIC]
    output(site.binary, "run", *bench.programs.csmith(MEDIUM, 4), *options, settings=site.settings)
    _await(site, f"count(worker) >= {CORES} FROM store.job", "take every engine", 60)
    with _stepping(site, "lone", 1_000_000) as times:
        # The bulk run's commits have to be among what the agent waits behind.
        _await(site, "steps_done > 0 FROM runs WHERE name = 'bulk'", "store a step", 180)
        time.sleep(bench.scaled(BULK_SECONDS))
    output(site.binary, "cancel", "bulk", settings=site.settings)
    (bulk,) = site.sql("SELECT steps_done FROM runs WHERE name = 'bulk'")
    return _busy_line(f"under a bulk run that stored {int(bulk['steps_done']):,} steps", times)


def _make_large_run(bench: Bench, site: Site) -> int:
    """A real run whose rows are copied, as if it had more episodes. Returns the number of its steps."""
    real = measure(site, bench.programs.csmith(MEDIUM, 2), storage.EPISODES, storage.FLAGS)
    copies = math.ceil(bench.scaled(storage.STEPS) / real.steps)
    site.sql(
        f"""INSERT INTO store.episode (run, position, episode, actions, states, costs, failure, detail)
            SELECT run, position, episode + copy * {storage.EPISODES}, actions, states, costs, failure, detail
            FROM store.episode, generate_series(1, {copies}) AS copy;
            INSERT INTO store.state (id, run, position, episode, step, ir_count, autophase)
            SELECT md5(id::text || copy)::uuid, run, position, episode, step, ir_count, autophase
            FROM store.state, generate_series(1, {copies}) AS copy"""
    )
    site.sql("VACUUM ANALYZE")
    return real.steps * (copies + 1)


def _during_delete(bench: Bench, cluster: Cluster, program: Path) -> list[str]:
    with cluster.empty_site(CORES) as site:
        steps = _make_large_run(bench, site)
        _open(site, "lone", program)
        with _stepping(site, "lone", 0) as times:
            output(site.binary, "delete", RUN, settings=site.settings)
    return _busy_line(f"during a `delete` of {steps:,} steps", times)


def _latency(bench: Bench, cluster: Cluster) -> None:
    mode, program = "local" if cluster.local else "RabbitMQ", programs.zlib_example("enough")
    progress(f"  lone steps, {mode}")
    with cluster.empty_site(CORES) as site:
        _open(site, "lone", program)
        known, most = _agent(site, "repeated", "lone", bench.scaled(1000)), MOST_ADDED_MS[mode]
        lines = [
            _line("that the engine remembers", known, verdict(f"median, {most} ms", median(known) <= most)),
            _line("of new episodes", _agent(site, "fresh", "lone", 90 + bench.scaled(500))[90:]),
        ]
        _open(site, "long", program, LONG)
        long = _agent(site, "fresh", "long", LONG * bench.scaled(30))
        early, late = long[EARLY - 1 :: LONG], long[LONG - 1 :: LONG]
        growth = max(median(late) / median(early), fmean(late) / fmean(early))
        target = verdict(f"{number(growth)} times step {EARLY}, {MOST_GROWTH}", growth <= MOST_GROWTH)
        lines += [
            _line(f"step {EARLY}", early),
            _line(f"step {LONG}", late, target),
            _under_bulk(bench, site),
        ]
    progress(f"  a delete, {mode}")
    lines.append(_during_delete(bench, cluster, program))
    bench.report.table(
        [f"lone steps, {mode}", "steps", "median, ms", "99th, ms", "most, ms", "target"], lines
    )


def _round(bench: Bench, source: Path) -> tuple[float, list[str]]:
    bitcode = bench.programs.llvm_10_bitcode(source)
    progress(f"  CompilerGym and 256 environments on {bitcode.name}")
    peer_ms = bench.compilergym.time_one(bitcode, bench.scaled(100))
    with bench.cluster.empty_site(CORES) as site:
        before = seconds_by_part(site, Snapshot())
        _open(site, "vector", bitcode)
        agent = _agent(site, "vector", "vector", bench.scaled(VECTOR_EPISODES))
        used = {part: seconds - before[part] for part, seconds in seconds_by_part(site, Snapshot()).items()}
        (stored,) = site.sql("SELECT count(*) AS steps FROM steps WHERE run = 'vector'")
    if int(stored["steps"]) != agent["steps"]:
        raise BenchError(f"the agent took {agent['steps']} steps, and {stored['steps']} are stored")
    used[COMMAND] -= agent["start_up"]
    total = sum(used.values())
    ours_ms, python_us = total / agent["steps"] * 1e3, agent["seconds"] / agent["steps"] * 1e6
    ratio = peer_ms / ours_ms
    figures = [number(peer_ms), number(ours_ms), f"{number(ratio)}x", at_least(ratio, LEAST_RATIO)]
    shares = [percent(used.get(part, 0) / total) for part in (WORKERS, POSTGRES, COORDINATOR, BROKER)]
    return ratio, [source.stem, *figures, number(python_us), *shares]


def _against_compilergym(bench: Bench, source: Path) -> list[str]:
    """One round's ratio can be a third off the next, so this gives the middle one, and the range."""
    rounds = sorted(_round(bench, source) for _ in range(bench.scaled(ROUNDS)))
    return [*rounds[len(rounds) // 2][1], f"{number(rounds[0][0])} to {number(rounds[-1][0])}"]


def latency(bench: Bench) -> None:
    bench.report.paragraph(
        "Wall-clock time of `env.step` on zlib's enough.c, with `autophase` and `ir-count`. A step that the"
        " engine remembers takes it next to no time, so that line is what the rest of the system adds. Step"
        f" {LONG} is held against step {EARLY} by the median or the mean, whichever is worse."
    )
    with Cluster(bench.cluster.binary, local=True) as local:
        _latency(bench, local)
    if not bench.cluster.local:
        _latency(bench, bench.cluster)


def vector(bench: Bench) -> None:
    (csmith,) = bench.programs.csmith(MEDIUM, 1)
    sources = [programs.zlib_example("enough"), csmith, bench.programs.stb("stb_image")]
    lines = [_against_compilergym(bench, source) for source in sources]
    bench.report.paragraph(
        f"256 environments play {bench.scaled(VECTOR_EPISODES):,} random episodes, or the rest of that round."
        " Import and Python count, but not starting Python. CompilerGym's start and loading are left out."
        f" Each line is the middle of {bench.scaled(ROUNDS)} rounds, by ratio."
    )
    header = ["program", "CompilerGym, ms", "Phasemill, ms", "ratio", "target", "Python, µs"]
    bench.report.table([*header, WORKERS, POSTGRES, COORDINATOR, BROKER, "all ratios"], lines)


def agents(bench: Bench) -> None:
    if not Path(AGENT[0]).exists():
        raise BenchError("the Python package is not installed; `./x bench` installs it")
    latency(bench)
    vector(bench)
