"""What every row is given."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .cluster import Cluster
from .commands import progress
from .measure import Measurement, measure
from .programs import CFLAGS, Programs
from .report import Report
from .rivals import CompilerGym

CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Bench:
    cluster: Cluster
    programs: Programs
    compilergym: CompilerGym
    report: Report
    fraction: float

    def scaled(self, count: int) -> int:
        """Every count of episodes or programs goes through this, so that `--fraction` shrinks it."""
        return math.ceil(count * self.fraction)

    def run(self, programs: Sequence[Path], episodes: int, *flags: str, workers: int = CORES) -> Measurement:
        """Measures one run from an empty database, which is dropped afterwards."""
        what = programs[0].name if len(programs) == 1 else f"{len(programs)} programs"
        progress(f"  Phasemill on {what}, {episodes:,} episodes")
        with self.cluster.empty_site(workers) as site:
            result = measure(site, programs, episodes, [*flags, f"--cflags={CFLAGS}"])
        self.report.failures.extend(result.failures)
        return result
