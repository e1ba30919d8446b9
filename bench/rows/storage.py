"""The database at ten million steps: its size, its rate of ingest, and the time of the usual queries.

Evaluating that many would take hours, so one real run's rows are copied under new names and new state ids.
"""

import json
import math
from typing import Any

from ..cluster import POSTGRES, Site
from ..commands import progress
from ..context import CORES, Bench
from ..measure import RUN, Measurement, measure
from ..programs import CFLAGS, MEDIUM
from ..report import number, verdict

STEPS = 10_000_000
EPISODES = 100
FLAGS = ["--reward=ir-count", "--observe=autophase", f"--cflags={CFLAGS}"]
MOST_BYTES = 150
MOST_SLOWDOWN = 1.5
MOST_MS = 10

TWIN = """CREATE FUNCTION pg_temp.twin(id uuid, copy integer) RETURNS uuid LANGUAGE sql
RETURN md5(id::text || copy)::uuid"""

COPY = f"""
INSERT INTO store.run
    (name, status, config, action_names, llvm_version, toolchain, programs, ir_count, episodes)
SELECT 'copy-' || copy, status, config, action_names, llvm_version, toolchain, programs, ir_count, episodes
FROM store.run, generate_series(1, {{copies}}) AS copy WHERE name = '{RUN}';
CREATE TEMPORARY VIEW copies AS SELECT key FROM store.run WHERE name <> '{RUN}' ORDER BY key;
{TWIN};
INSERT INTO store.run_program (run, position, name, content, start_state, start_cost)
SELECT key, position, name, content, pg_temp.twin(start_state, key), start_cost
FROM copies, store.run_program;
INSERT INTO store.episode (run, position, episode, actions, states, costs, failure, detail, patches)
SELECT key, position, episode, actions, ARRAY(SELECT pg_temp.twin(id, key) FROM unnest(states) AS id), costs,
       failure, detail, patches
FROM copies, store.episode ORDER BY key, position;
INSERT INTO store.state (id, run, position, episode, step, ir_count, autophase)
SELECT pg_temp.twin(id, key), key, position, episode, step, ir_count, autophase
FROM copies, store.state ORDER BY key, position
"""


def _bytes(site: Site, table: str) -> int:
    return int(site.sql(f"SELECT pg_total_relation_size('store.{table}') AS bytes")[0]["bytes"])


def _rows_read(node: dict[str, Any], table: str) -> int:
    scanned = node["Actual Rows"] + node.get("Rows Removed by Filter", 0)
    own = scanned * node["Actual Loops"] if node.get("Relation Name") == table else 0
    return int(own) + sum(_rows_read(child, table) for child in node.get("Plans", []))


def _explain(site: Site, query: str) -> tuple[float, int]:
    """The milliseconds of a query and the episodes that it reads, on a connection that has run it before."""
    explain = f"EXPLAIN (ANALYZE, FORMAT JSON) {query}"
    (plan,) = json.loads(site.sql(f"{explain}; {explain}")[-1]["QUERY PLAN"])
    return plan["Planning Time"] + plan["Execution Time"], _rows_read(plan["Plan"], "episode")


def _rate(ours: Measurement) -> float:
    return ours.steps / ours.cpu_seconds[POSTGRES]


def storage(bench: Bench) -> None:
    sources = bench.programs.csmith(MEDIUM, bench.scaled(20))
    with bench.cluster.empty_site(CORES) as site:
        empty = measure(site, sources, EPISODES, FLAGS)
        copies = math.ceil(bench.scaled(STEPS) / empty.steps)
        progress(f"  copying {empty.steps:,} steps {copies} times")
        site.sql(COPY.format(copies=copies))
        site.sql("VACUUM ANALYZE")
        steps = empty.steps * (copies + 1)
        total = (_bytes(site, "episode") + _bytes(site, "state")) / steps
        full = measure(site, sources, EPISODES, [*FLAGS, "--seed=1"], name="later")

        run = f"run = 'copy-{(copies + 1) // 2}'"
        episode = f"steps WHERE {run} AND program = '{sources[0].stem}' AND episode = 50"
        state = site.sql(f"SELECT state_after FROM {episode} ORDER BY step DESC")[0]["state_after"]
        lookups = {
            "one episode": _explain(site, f"SELECT * FROM {episode}"),
            "one state, by id": _explain(site, f"SELECT * FROM states WHERE id = '{state}'"),
        }
        ms, read = _explain(site, f"SELECT action, avg(reward) FROM steps WHERE {run} GROUP BY action")

    own = EPISODES * len(sources)
    slowdown = _rate(empty) / _rate(full)
    bench.report.paragraph(
        f"{steps:,} stored steps: copies of a run of {EPISODES} episodes on each of {len(sources)} csmith"
        " programs, with `autophase`. Ingest is steps for each second of Postgres's CPU, import included."
    )
    lines = [
        [
            "bytes a step, indexes included",
            number(total),
            verdict(f"at most {MOST_BYTES}", total <= MOST_BYTES),
        ],
        ["ingest when empty", number(_rate(empty))],
        ["ingest when full", number(_rate(full))],
        ["slowdown", f"{number(slowdown)}x", verdict(f"at most {MOST_SLOWDOWN}x", slowdown <= MOST_SLOWDOWN)],
        *(
            [f"query for {what}, ms", number(took), verdict(f"under {MOST_MS}", took < MOST_MS)]
            for what, (took, _) in lookups.items()
        ),
        ["aggregate over one run, ms", number(ms)],
        ["episodes that it reads", f"{read:,}", verdict(f"its own {own:,}", read <= own)],
    ]
    bench.report.table(["what", "measured", "target"], lines)
