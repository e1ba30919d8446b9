"""Exporting one run of ten million steps, and one of a tenth of that, in each format.

As in `storage`, a real run's rows are copied under new state ids, here as further programs of one run.
"""

import math
import tempfile
from pathlib import Path

from ..cluster import Site
from ..commands import progress
from ..context import CORES, Bench
from ..measure import RUN, measure
from ..programs import MEDIUM
from ..report import number, verdict
from ..timed import Cost, timed
from .storage import EPISODES, FLAGS, STEPS, TWIN

LEAST_RATE = 200_000
MOST_GROWTH = 1.25
# Rebuilding IR runs the passes again, so it gets a small run.
IR_EPISODES = 10

# A copy has a start state of its own, but the same origin, so the splits get their usual shares.
COPY = f"""
{TWIN};
INSERT INTO store.run
    (name, status, config, action_names, llvm_version, toolchain, programs, ir_count, episodes)
SELECT '{{name}}', status, config, action_names, llvm_version, toolchain, programs, ir_count, episodes
FROM store.run WHERE name = '{RUN}';
CREATE TEMPORARY TABLE copies AS
SELECT new.key, old.key AS run, copy, copy * old.programs AS shift
FROM store.run new, store.run old, generate_series(0, {{copies}} - 1) AS copy
WHERE new.name = '{{name}}' AND old.name = '{RUN}';
INSERT INTO store.run_program (run, position, name, content, start_state, start_cost)
SELECT key, shift + position, name || '-' || copy, content, pg_temp.twin(start_state, copy), start_cost
FROM copies JOIN store.run_program USING (run);
INSERT INTO store.episode (run, position, episode, actions, states, costs, failure, detail, patches)
SELECT key, shift + position, episode, actions,
       ARRAY(SELECT pg_temp.twin(id, copy) FROM unnest(states) AS id),
       costs, failure, detail, patches
FROM copies JOIN store.episode USING (run) ORDER BY 2, 3;
INSERT INTO store.state (id, run, position, episode, step, ir_count, autophase)
SELECT pg_temp.twin(id, copy), key, shift + position, episode, step, ir_count, autophase
FROM copies JOIN store.state USING (run) ORDER BY 3
"""


def _line(what: str, cost: Cost, size: str = "") -> list[str]:
    return [what, f"{cost.count:,}", number(cost.rate), size, number(cost.peak_mib)]


def _export(site: Site, run: str, steps: int, *options: str) -> tuple[Cost, list[str]]:
    with tempfile.TemporaryDirectory(prefix="phasemill-bench-") as folder:
        cost = timed(site, steps, "export", run, "-o", folder, *options)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    return cost, _line(f"`{' '.join(options)}`", cost, number(size / steps))


def export(bench: Bench) -> None:
    sources = bench.programs.csmith(MEDIUM, bench.scaled(20))
    with bench.cluster.empty_site(CORES) as site:
        real = measure(site, sources, EPISODES, FLAGS).steps
        few = measure(site, sources, IR_EPISODES, FLAGS, name="few").steps
        copies = math.ceil(bench.scaled(STEPS) / 10 / real)
        progress(f"  copying {real:,} steps {copies} and {10 * copies} times")
        site.sql(COPY.format(name="small", copies=copies))
        site.sql(COPY.format(name="large", copies=10 * copies))
        site.sql("VACUUM ANALYZE")
        site.sql("CHECKPOINT")

        steps = real * copies
        large, large_line = _export(site, "large", 10 * steps, "--format=parquet")
        small, small_line = _export(site, "small", steps, "--format=parquet")
        others = [
            _export(site, "small", steps, "--cache-mib=0"),
            _export(site, "small", steps, "--format=jsonl"),
            _export(site, "small", steps, "--format=csv"),
            _export(site, RUN, real, "--format=minari"),
            _export(site, "few", few, "--ir"),
        ]
        with tempfile.TemporaryDirectory(prefix="phasemill-bench-") as folder:
            timed(site, real, "export", RUN, "-o", folder, "--programs")
            imported = timed(site, real, "import", folder, "--name=imported")

    growth = large.peak_mib / small.peak_mib
    bench.report.paragraph(
        f"Copies of a run of {EPISODES} episodes on each of {len(sources)} csmith programs, with `autophase`."
        " Rates are by the wall clock, from the start of the command until its files are on disk."
    )
    bench.report.table(
        ["export", "steps", "steps a second", "bytes a step", "peak MiB", "target"],
        [
            [*large_line, verdict(f"{LEAST_RATE:,} a second", large.rate >= LEAST_RATE)],
            [*small_line, verdict(f"memory grows at most {MOST_GROWTH}x from here", growth <= MOST_GROWTH)],
            *(line for _, line in others),
            _line("`import`", imported),
        ],
    )
