"""How well each deterministic cost ranks states by their measured `runtime`.

The programs in `drivers` had no part in fitting `est-cycles`. Keep it so: fit on the bundled ones.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import correlation, median
from typing import NamedTuple

from ..cluster import Site
from ..commands import output, progress
from ..context import CORES, Bench
from ..measure import RUN, measure
from ..paths import ROOT
from ..report import percent, verdict

COSTS = ["est_cycles", "executed", "ir_count"]
OBSERVE = "--observe=runtime,est-cycles,executed"
EPISODES = 30
TARGET = 0.85
APART = 0.03
"""Two runtimes really differ if they are this far apart, and their intervals do not overlap."""
FEWEST_STATES = 4

STATES = f"""
WITH marked AS (
    SELECT state_after AS id, max(step) FILTER (WHERE action IN ('mem2reg', 'sroa')) OVER so_far
           > coalesce(max(step) FILTER (WHERE action = 'reg2mem') OVER so_far, 0) AS promoted
    FROM steps WHERE run = '{RUN}' WINDOW so_far AS (PARTITION BY program, episode ORDER BY step)
)
SELECT program, runtime::float / start_cost AS runtime_relative, runtime_spread, {", ".join(COSTS)},
       id IN (SELECT id FROM marked WHERE promoted) AS promoted
FROM states JOIN run_programs USING (run, program) WHERE run = '{RUN}' ORDER BY id
"""


class State(NamedTuple):
    runtime: float
    spread: float
    costs: Sequence[float]
    promoted: bool

    @staticmethod
    def of(fields: dict[str, str], *, promoted: bool) -> "State":
        costs = [float(fields[cost]) for cost in COSTS]
        return State(float(fields["runtime_relative"]), float(fields["runtime_spread"]), costs, promoted)


def _really_different(states: Sequence[State]) -> list[State]:
    """Chosen by runtime alone, from the fastest up, so that no cost has a say."""
    kept: list[State] = []
    for state in sorted(states, key=lambda state: state.runtime):
        if not kept or state.runtime / kept[-1].runtime - 1 > max(APART, state.spread + kept[-1].spread):
            kept.append(state)
    return kept


def _ranks(values: Sequence[float]) -> list[float]:
    return [sum(other < value for other in values) + values.count(value) / 2 for value in values]


def _spearman(states: Sequence[State], cost: int) -> float | None:
    states = _really_different(states)
    costs = [state.costs[cost] for state in states]
    if len(states) < FEWEST_STATES:
        return None
    return correlation(_ranks([s.runtime for s in states]), _ranks(costs)) if len(set(costs)) > 1 else 0.0


def _regret(states: Sequence[State], cost: int) -> float:
    """How much slower than the fastest state the one is that a cost rates best."""
    chosen = min(states, key=lambda state: state.costs[cost])
    return chosen.runtime / min(state.runtime for state in states) - 1


def _optimised(site: Site, source: Path, level: str) -> State:
    answer = output(site.binary, "eval", source, f"--passes=default<{level}>", OBSERVE, "--json")
    return State.of(json.loads(answer), promoted=True)


def rewards(bench: Bench) -> None:
    sources = sorted((ROOT / "bench/drivers").glob("*.c"))
    sources, episodes = sources[: bench.scaled(len(sources))], bench.scaled(EPISODES)
    progress(f"  timing the states of {len(sources)} programs")
    with bench.cluster.empty_site(CORES) as site:
        ours = measure(site, sources, episodes, ["--reward=runtime", OBSERVE])
        rows = site.sql(STATES)
        stock = [[_optimised(site, source, level) for level in ("O2", "O3")] for source in sources]
    found = [
        [State.of(row, promoted=row["promoted"] == "t") for row in rows if row["program"] == source.stem]
        for source in sources
    ]
    promoted = [[state for state in states if state.promoted] for states in found]

    def with_stock(programs: list[list[State]]) -> list[list[State]]:
        return [states + more for states, more in zip(programs, stock, strict=True)]

    groups = {
        "all states": found,
        "all states, with -O2 and -O3": with_stock(found),
        "after `mem2reg`": promoted,
        "after `mem2reg`, with -O2 and -O3": with_stock(promoted),
    }
    lines = []
    for name, programs in groups.items():
        each = [[_spearman(states, cost) for states in programs] for cost in range(len(COSTS))]
        known = [[value for value in values if value is not None] for values in each]
        if known[0]:
            figures = [f"{median(values):.2f}" for values in known]
            lines.append(
                [name, str(len(known[0])), *figures, verdict(str(TARGET), median(known[0]) >= TARGET)]
            )
    for name, summary in ("median", median), ("worst", max):
        regrets = [summary([_regret(states, cost) for states in found]) for cost in range(len(COSTS))]
        lines.append([f"best-rated state over the fastest, {name}", str(len(found)), *map(percent, regrets)])

    bench.report.failures.extend(ours.failures)
    bench.report.paragraph(
        f"Median Spearman correlation with `runtime` within each of {len(sources)} programs that the model"
        f" was not fitted on, over the states of {episodes} episodes whose runtimes are at least {APART:.0%}"
        f" apart. A program with fewer than {FEWEST_STATES} such states is left out."
    )
    bench.report.table(["states", "programs", "`est-cycles`", "`executed`", "`ir-count`", "target"], lines)
