"""What must not grow with a run: the memory of workers and coordinator, the time to start, and a repeat."""

import time
from pathlib import Path

from ..cluster import COORDINATOR, WORKERS, Site
from ..commands import BenchError, output
from ..context import CORES, Bench
from ..cpu import Snapshot
from ..measure import LENGTH, measure
from ..programs import CFLAGS, MEDIUM, zlib_example
from ..report import number, verdict
from .speed import EPISODES, STATIC

STEPS = 1_000_000
HUGE_EPISODES = 100_000_000
ENGINE_MIB = 1024
"""The default of `--worker-memory-mib`."""
FLAT = 1.25


def _mib(pid: int, field: str) -> float:
    """Zero for a process that has ended."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) / 1024 for line in lines if line.startswith(f"{field}:"))


def _engines(site: Site) -> list[int]:
    return list(Snapshot(exact=False).children(site.parts[WORKERS], without=site.parts.values()))


def _huge_run(site: Site, steps: int) -> list[list[str]]:
    """Follows the first steps of a run that would take days."""
    arguments = [zlib_example("enough"), *STATIC, f"--episodes={HUGE_EPISODES}", "--name=huge", "--detach"]
    began = time.monotonic()
    output(site.binary, "run", *map(str, arguments), settings=site.settings)
    while not site.sql("SELECT id FROM store.job WHERE worker IS NOT NULL"):
        if time.monotonic() > began + 60:
            raise BenchError("no worker took a job")
    start_seconds = time.monotonic() - began

    # In local mode the coordinator shares a process with the worker.
    coordinator = site.parts.get(COORDINATOR, site.parts[WORKERS])
    engine_mib, coordinator_mib, done = [0.0, 0.0], [0.0, 0.0], 0
    while done < steps:
        half = int(2 * done >= steps)
        engine_mib[half] = max([engine_mib[half], *(_mib(pid, "VmHWM") for pid in _engines(site))])
        coordinator_mib[half] = max(coordinator_mib[half], _mib(coordinator, "VmRSS"))
        time.sleep(0.5)
        (run,) = site.sql("SELECT status, steps_done FROM runs WHERE name = 'huge'")
        if run["status"] != "running":
            raise BenchError(f"the run is {run['status']}")
        done = int(run["steps_done"])

    def halves(what: str, mib: list[float], target: str, holds: bool) -> list[str]:
        met = holds and mib[1] <= FLAT * mib[0]
        return [f"{what}, MiB: first half, second half", ", ".join(map(number, mib)), verdict(target, met)]

    return [
        ["seconds until a worker has a job", number(start_seconds), verdict("under 1", start_seconds < 1)],
        halves("largest engine", engine_mib, f"flat, under {ENGINE_MIB}", max(engine_mib) <= ENGINE_MIB),
        halves("coordinator", coordinator_mib, "flat", holds=True),
    ]


def _repeat(bench: Bench) -> list[list[str]]:
    sources, episodes = bench.programs.csmith(MEDIUM, 1), bench.scaled(EPISODES)
    with bench.cluster.empty_site(CORES) as site:
        first = measure(site, sources, episodes, [f"--cflags={CFLAGS}"])
        before = Snapshot().seconds_below(site.parts[WORKERS])
        again = measure(site, sources, episodes, [f"--cflags={CFLAGS}"], name="again")
        engines = Snapshot().seconds_below(site.parts[WORKERS]) - before
    return [
        [
            "CPU seconds of a run, and of its repeat",
            f"{number(first.total_seconds)}, {number(again.total_seconds)}",
        ],
        ["of the repeat's, below the worker", f"{engines:.2f}", verdict("none", engines < 0.01)],
    ]


def limits(bench: Bench) -> None:
    steps = bench.scaled(STEPS)
    with bench.cluster.empty_site(CORES) as site:
        lines = _huge_run(site, steps)
    lines += _repeat(bench)
    bench.report.paragraph(
        f"The first {steps:,} steps of a static run of {HUGE_EPISODES:,} {LENGTH}-step episodes on enough.c,"
        " and a finished `est-cycles` run repeated under a new name."
    )
    bench.report.table(["what", "measured", "target"], lines)
