"""The small and the large input of each kind, and a database that holds them."""

import math
from dataclasses import dataclass
from pathlib import Path

from ..cluster import Site
from ..commands import output, progress
from ..context import Bench
from ..measure import LENGTH, RUN
from ..programs import CFLAGS, MEDIUM
from ..rows import export, storage

FIRST_SEED = 2001
"""Of csmith programs that nothing else here uses, and so nothing has been tuned to."""

WIDE = "wide"
"""The run that commands, views and pages are timed on."""

# What workers would have recorded beside the copied rows.
TOTALS = """
UPDATE store.run_program p
SET (o3_cost, oz_cost, best_cost, best_actions, best_episode) = (
    real.o3_cost, real.oz_cost, real.best_cost, real.best_actions, real.best_episode)
FROM store.run_program real
WHERE p.run = {key} AND p.best_cost IS NULL AND real.run = {real} AND real.content = p.content;
UPDATE store.run
SET programs = (SELECT count(*) FROM store.run_program WHERE run = key),
    (episodes, episodes_done, steps_done, failures) = (
        SELECT count(*) + greatest(0, episodes - episodes_done) * (status = 'running')::integer, count(*),
               sum(cardinality(actions)), count(failure)
        FROM store.episode WHERE run = key)
WHERE key = {key}
"""


@dataclass(frozen=True)
class Inputs:
    program: Path
    """One module, which need not run."""
    sources: list[Path]
    """The programs of the real run, whose rows are copied."""
    steps: int
    ssa: list[str]
    """The bounds of a corpus of generated functions."""
    batch: int
    """How many episodes or steps one call takes."""

    @classmethod
    def of(cls, bench: Bench, *, is_large: bool) -> "Inputs":
        sources = bench.programs.csmith(MEDIUM, bench.scaled(10) if is_large else 1, FIRST_SEED)
        if not is_large:
            return cls(sources[0], sources, 0, ["--ops=2", "--defs=3", "--uses=2"], 1)
        ssa = ["--ops=3", "--defs=4", "--uses=2"]
        vorbis = bench.programs.stb("stb_vorbis")
        return cls(vorbis, sources, bench.scaled(storage.STEPS), ssa, bench.scaled(1000))


def key(run: str) -> str:
    return f"(SELECT key FROM store.run WHERE name = '{run}')"


def add_up(site: Site, run: str) -> None:
    site.sql(TOTALS.format(key=key(run), real=key(RUN)))


def fill(site: Site, inputs: Inputs) -> None:
    """Makes a real run, and `WIDE` of copies of its programs."""
    options = [f"--name={RUN}", f"--episodes={storage.EPISODES}", *storage.FLAGS]
    output(site.binary, "run", *inputs.sources, *options, settings=site.settings)
    copies = max(1, math.ceil(inputs.steps / (len(inputs.sources) * storage.EPISODES * LENGTH)))
    progress(f"  copying it {copies} times")
    site.sql(export.COPY.format(name=WIDE, copies=copies))
    add_up(site, WIDE)
    site.sql("VACUUM ANALYZE")
    site.sql("CHECKPOINT")


def open_for_agents(site: Site, name: str, program: Path) -> None:
    options = [f"--name={name}", "--policy=agent", "--length=100", "--reward=ir-count", f"--cflags={CFLAGS}"]
    output(site.binary, "run", program, *options, settings=site.settings)
