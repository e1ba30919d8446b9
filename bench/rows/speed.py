"""CPU per step, against a peer. The two take turns on each program, so that they meet the same noise."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Literal, NamedTuple

from .. import programs
from ..cluster import BROKER, COORDINATOR, POSTGRES
from ..commands import progress
from ..context import Bench
from ..measure import COMMAND, Measurement
from ..programs import HELD_OUT_SEED, MEDIUM, SMALL
from ..report import at_least, number, percent
from ..rivals import opt_loop

EPISODES = 1000
# CompilerGym has neither of these two actions.
STATIC = ["--reward=ir-count", "--observe=autophase", "--without=gvn-sink,place-safepoints"]


class Comparison(NamedTuple):
    name: str
    peer_ms: float
    ours: Measurement

    @property
    def ratio(self) -> float:
        return self.peer_ms / self.ours.ms_per_step


def _print(
    bench: Bench,
    peer: str,
    comparisons: Sequence[Comparison],
    held_out: Sequence[Comparison] = (),
    *,
    each: float | None = None,
    geomean: float | None = None,
    running: bool = False,
) -> None:
    """`each` and `geomean` are the targets. `running` adds the evaluated programs' share of the CPU."""
    lines = []
    for group, suffix in (comparisons, ""), (held_out, " (held out)"):
        for one in group:
            ours = one.ours
            shares = [ours.share(COMMAND), ours.share(COORDINATOR, BROKER, POSTGRES)]
            shares += [ours.program_seconds / ours.total_seconds] if running else []
            figures = [number(one.peer_ms), number(ours.ms_per_step), f"{number(one.ratio)}x"]
            lines.append([one.name + suffix, *figures, at_least(one.ratio, each), *map(percent, shares)])
        if group and geomean:
            mean = geometric_mean(one.ratio for one in group)
            lines.append([f"**geomean**{suffix}", "", "", f"{number(mean)}x", at_least(mean, geomean)])
    header = ["program", f"{peer}, ms", "Phasemill, ms", "ratio", "target", "import", "servers"]
    bench.report.table([*header, *(["running"] if running else [])], lines)


def _against_compilergym(bench: Bench, source: Path, peer_episodes: int) -> Comparison:
    bitcode = bench.programs.llvm_10_bitcode(source)
    progress(f"  CompilerGym on {bitcode.name}")
    peer_ms = bench.compilergym.time_one(bitcode, bench.scaled(peer_episodes))
    return Comparison(source.stem, peer_ms, bench.run([bitcode], bench.scaled(EPISODES), *STATIC))


def _against_opt_loop(
    bench: Bench, sources: Sequence[Path], peer_episodes: int, mode: Literal["counts", "native"], *flags: str
) -> list[Comparison]:
    comparisons = []
    for source in sources:
        progress(f"  the opt loop on {source.name}")
        peer_ms = opt_loop(source, bench.scaled(peer_episodes), mode)
        comparisons.append(
            Comparison(source.stem, peer_ms, bench.run([source], bench.scaled(EPISODES), *flags))
        )
    return comparisons


def _print_episodes(bench: Bench, peer_episodes: int) -> None:
    ours, theirs = bench.scaled(EPISODES), bench.scaled(peer_episodes)
    bench.report.paragraph(f"Episodes a program: {ours:,} for Phasemill, {theirs} for the peer.")


def static(bench: Bench) -> None:
    peer_episodes = 100

    def compare(zlib_example: str, first_seed: int, stb: str) -> list[Comparison]:
        (csmith,) = bench.programs.csmith(MEDIUM, 1, first_seed)
        sources = [programs.zlib_example(zlib_example), csmith, bench.programs.stb(stb)]
        return [_against_compilergym(bench, source, peer_episodes) for source in sources]

    known, held_out = compare("enough", 1, "stb_image"), compare("gzappend", HELD_OUT_SEED, "stb_truetype")
    _print_episodes(bench, peer_episodes)
    bench.report.paragraph("Both read the same LLVM 10 bitcode. CompilerGym 0.2.5's loading is left out.")
    _print(bench, "CompilerGym", known, held_out, each=3, geomean=5)


def many(bench: Bench) -> None:
    count, episodes = bench.scaled(500), 10
    progress(f"  preparing {count} programs")
    warm_up, *bitcode = map(bench.programs.llvm_10_bitcode, bench.programs.csmith(SMALL, count + 1))
    sample = bitcode[::5]
    progress(f"  CompilerGym on {len(sample)} programs")
    peer_ms = bench.compilergym.time_many(warm_up, sample, episodes)
    ours = bench.run(bitcode, episodes, *STATIC)
    bench.report.paragraph(
        f"{episodes} episodes on each of {count} csmith programs that have {SMALL.instructions[0]} to"
        f" {SMALL.instructions[-1]} instructions and finish quickly. CompilerGym 0.2.5 is timed on every"
        f" fifth ({len(sample)}), in one environment: loading them counts, and starting it does not."
    )
    _print(bench, "CompilerGym", [Comparison(f"{count} programs", peer_ms, ours)], each=10)


def executed(bench: Bench) -> None:
    peer_episodes = 10
    known = bench.programs.csmith(MEDIUM, bench.scaled(4))
    held_out = bench.programs.csmith(MEDIUM, bench.scaled(3), HELD_OUT_SEED)
    groups = [_against_opt_loop(bench, sources, peer_episodes, "counts") for sources in (known, held_out)]
    _print_episodes(bench, peer_episodes)
    _print(bench, "opt loop", *groups, geomean=80, running=True)


def bundled(bench: Bench) -> None:
    # So few leave each program's ratio rough, but the target is on the mean of them all.
    peer_episodes = 5
    sources = programs.bundled()
    comparisons = _against_opt_loop(bench, sources[: bench.scaled(len(sources))], peer_episodes, "counts")
    _print_episodes(bench, peer_episodes)
    _print(bench, "opt loop", comparisons, geomean=25, running=True)
    share = sum(one.ours.program_seconds for one in comparisons) / sum(
        one.ours.total_seconds for one in comparisons
    )
    bench.report.paragraph(f"Running the programs took {percent(share)} of all Phasemill's CPU.")


def size(bench: Bench) -> None:
    peer_episodes = 15
    chosen = [source for source in programs.bundled() if source.stem in ("json-parser", "ray-tracer")]
    known, held_out = (
        bench.programs.csmith(MEDIUM, 1) + chosen,
        bench.programs.csmith(MEDIUM, 1, HELD_OUT_SEED),
    )
    groups = [
        _against_opt_loop(bench, sources, peer_episodes, "native", "--reward=text-size")
        for sources in (known, held_out)
    ]
    _print_episodes(bench, peer_episodes)
    _print(bench, "opt loop", *groups, each=15)
