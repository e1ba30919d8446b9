"""The wall-clock time and the memory of one command."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from .cluster import Site
from .commands import BenchError, environment, progress


@dataclass(frozen=True)
class Cost:
    count: int
    seconds: float
    peak_mib: float

    @property
    def rate(self) -> float:
        return self.count / self.seconds


def timed(site: Site, count: int, *arguments: str | Path, unit: str = "steps") -> Cost:
    """It has to report `count` of `unit`. The memory is the largest of its own and its engines'."""
    progress(f"  {' '.join(map(str, arguments))}")
    with tempfile.TemporaryFile("w+") as log:
        began = time.monotonic()
        command = subprocess.Popen(
            [site.binary, *arguments], env=environment(site.settings), stdout=log, stderr=log
        )
        _, command.returncode, usage = os.wait4(command.pid, 0)
        cost = Cost(count, time.monotonic() - began, usage.ru_maxrss / 1024)
        log.seek(0)
        printed = log.read()
    if command.returncode != 0 or f" {count} {unit}" not in printed.replace(",", ""):
        raise BenchError(f"`phasemill {arguments[0]}` did not handle {count} {unit}:\n{printed[-2000:]}")
    return cost
