"""Times one `phasemill run`, with every process that works for it, and checks that it did all its steps."""

import os
import resource
import select
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .cluster import WORKERS, Site
from .commands import BenchError, environment
from .cpu import Snapshot

LENGTH = 9
RUN = "bench"
COMMAND = "`run` and import"
POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Measurement:
    steps: int
    wall_seconds: float
    cpu_seconds: Mapping[str, float]
    """By part."""
    program_seconds: float
    """The evaluated programs' own time, which is within the workers'."""
    failures: Sequence[str]

    @property
    def total_seconds(self) -> float:
        return sum(self.cpu_seconds.values())

    @property
    def ms_per_step(self) -> float:
        return self.total_seconds / self.steps * 1e3

    def share(self, *parts: str) -> float:
        return sum(self.cpu_seconds.get(part, 0) for part in parts) / self.total_seconds


class ProgramTime:
    """Follows the time of evaluated programs, which are at: worker > engine > runner > program.

    Once a runner or an engine has been reaped, its time cannot be told from its children's, so they are
    looked at while they live. Each is then wrong by at most what it did after the last look.
    """

    def __init__(self, site: Site) -> None:
        self._site = site
        self._below_engines: dict[int, float] = {}
        self._runners: dict[int, float] = {}

    def look(self, snapshot: Snapshot) -> None:
        for engine in snapshot.children(self._site.parts[WORKERS], without=self._site.parts.values()):
            self._below_engines[engine] = snapshot.seconds_below(engine)
            self._runners |= {runner: snapshot.own_seconds[runner] for runner in snapshot.children(engine)}

    def seconds(self) -> float:
        return max(0.0, sum(self._below_engines.values()) - sum(self._runners.values()))


def seconds_by_part(site: Site, snapshot: Snapshot) -> dict[str, float]:
    roots = site.parts.values()
    seconds = {part: snapshot.seconds(root, without=roots) for part, root in site.parts.items()}
    # What remains is the idle `up` of shared servers, and the orphans of engines that were killed.
    seconds[WORKERS] += sum(snapshot.seconds(pid, roots) for pid in snapshot.children(os.getpid(), roots))
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {COMMAND: reaped.ru_utime + reaped.ru_stime, **seconds}


def _run(site: Site, arguments: Sequence[str | Path], program_time: ProgramTime) -> None:
    with tempfile.TemporaryFile("w+") as log:
        command = subprocess.Popen(
            [site.binary, "run", *arguments],
            env=environment(site.settings),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        # Unlike `wait` with a timeout, this wakes the moment that the command ends.
        ended = os.pidfd_open(command.pid)
        try:
            while not select.select([ended], [], [], POLL_SECONDS)[0]:
                snapshot = Snapshot(exact=False)
                for part, root in site.parts.items():
                    # The command would wait for a replacement for ever.
                    if root not in snapshot.processes or snapshot.processes[root].is_zombie:
                        raise BenchError(f"the process of the {part} ended during the run")
                program_time.look(snapshot)
        finally:
            os.close(ended)
            command.terminate()
            command.wait()
        if command.returncode != 0:
            log.seek(0)
            raise BenchError(f"`phasemill run` failed:\n{log.read()[-2000:]}")


def _check(site: Site, name: str, episodes: int) -> tuple[int, list[str]]:
    """Returns the number of stored steps, and the failures that account for any that are missing."""
    (run,) = site.sql(f"SELECT status FROM runs WHERE name = '{name}'")
    outcomes = site.sql(
        "SELECT program, status, count(*) AS episodes, sum(cardinality(actions)) AS steps, min(detail) AS why"
        f" FROM episodes WHERE run = '{name}' GROUP BY program, status ORDER BY program, status"
    )
    stored, steps = (sum(int(row[column]) for row in outcomes) for column in ("episodes", "steps"))
    cut_short = any(
        int(row["steps"]) != int(row["episodes"]) * LENGTH for row in outcomes if row["status"] == "ok"
    )
    if run["status"] != "finished" or stored != episodes or cut_short or steps == 0:
        raise BenchError(
            f"expected {episodes} episodes of {LENGTH} steps, but the run is {run['status']}"
            f" with {stored} episodes and {steps} steps"
        )
    failed = [row for row in outcomes if row["status"] != "ok"]
    return steps, [
        "{program}: {episodes} episodes ended in {status} ({why:.200})".format(**row) for row in failed
    ]


def measure(
    site: Site, programs: Sequence[Path], episodes: int, flags: Sequence[str], name: str = RUN
) -> Measurement:
    """Counts from a site that is ready until the run has finished."""
    arguments: list[str | Path] = [
        *programs,
        f"--name={name}",
        f"--episodes={episodes}",
        f"--length={LENGTH}",
        *flags,
    ]
    program_time = ProgramTime(site)
    before, began = seconds_by_part(site, Snapshot()), time.monotonic()
    _run(site, arguments, program_time)
    wall_seconds, snapshot = time.monotonic() - began, Snapshot()
    used = {part: seconds - before[part] for part, seconds in seconds_by_part(site, snapshot).items()}
    program_time.look(snapshot)
    steps, failures = _check(site, name, len(programs) * episodes)
    return Measurement(steps, wall_seconds, used, program_time.seconds(), failures)
