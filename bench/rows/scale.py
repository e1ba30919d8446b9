"""What limits a larger cluster: the CPU that is not the workers', and how well work divides among them."""

from collections.abc import Sequence
from pathlib import Path

from ..cluster import BROKER, COORDINATOR, POSTGRES
from ..context import CORES, Bench
from ..programs import MEDIUM, SMALL
from ..report import at_least, number, percent, verdict
from .speed import EPISODES, STATIC

MAX_SERVERS_SHARE = 0.05
MIN_SPEED_UP = 1.8


def _shares(bench: Bench) -> None:
    sources, episodes = bench.programs.csmith(MEDIUM, bench.scaled(3)), bench.scaled(EPISODES)
    ours = bench.run(sources, episodes, *STATIC)
    lines = [
        [part, f"{seconds:.2f}", percent(ours.share(part))] for part, seconds in ours.cpu_seconds.items()
    ]
    share = ours.share(COORDINATOR, BROKER, POSTGRES)
    target = verdict(f"at most {MAX_SERVERS_SHARE:.0%}", share <= MAX_SERVERS_SHARE)
    lines.append(["**servers**", f"{share * ours.total_seconds:.2f}", percent(share), target])
    bench.report.paragraph(
        f"A static run of {episodes:,} episodes on each of {len(sources)} csmith programs."
    )
    bench.report.table(["part", "CPU, s", "share", "target"], lines)


def _speed_up(bench: Bench, name: str, sources: Sequence[Path], episodes: int) -> list[str]:
    one, two = (bench.run(sources, episodes, *STATIC, workers=workers).wall_seconds for workers in (1, 2))
    figures = [number(one), number(two), f"{number(one / two)}x"]
    return [name, f"{episodes:,}", *figures, at_least(one / two, MIN_SPEED_UP)]


def scale(bench: Bench) -> None:
    _shares(bench)
    (medium,) = bench.programs.csmith(MEDIUM, 1)
    large, small = bench.programs.stb("stb_image"), bench.programs.csmith(SMALL, bench.scaled(10))
    lines = [
        _speed_up(bench, medium.stem, [medium], bench.scaled(3000)),
        _speed_up(bench, f"{large.stem} and {len(small)} small", [large, *small], bench.scaled(200)),
    ]
    bench.report.paragraph(
        f"Wall-clock time of static runs, import included. All processes share {CORES} cores."
    )
    bench.report.table(["programs", "episodes", "1 worker, s", "2 workers, s", "speed-up", "target"], lines)
