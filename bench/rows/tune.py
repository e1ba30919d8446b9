"""What `tune` gains over -Oz and -O3, beside random search at the same budget.

The search was shaped on zlib's `zpipe`, `gzjoin` and `fitblk`, on `stb_rect_pack` and `stb_hexwave`, on Lua's
`lparser`, `lobject`, `ldebug` and `ltablib`, and on the bundled programs in `SHAPED_ON`.
Keep the others out of that, since the figures are of them.
"""

import json
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from ..cluster import Site
from ..commands import BenchError, output, progress
from ..context import CORES, Bench
from ..crates import lua_sources
from ..programs import bundled, zlib_example
from ..report import verdict

SECONDS = 60
LUA_SECONDS = 10
TARGETS = {"ir-count": 1.15, "text-size": 1.06, "runtime": 1.05}
SHAPED_ON = ["lz77-codec", "n-body"]
ZLIB = ["enough", "example", "gun", "gzappend", "gzlog", "gznorm", "minigzip", "zran"]
STB = ["stb_c_lexer", "stb_ds", "stb_dxt", "stb_perlin", "stb_sprintf", "stb_image_write"]
LUA = ["lcode", "ldo", "lgc", "llex", "lstrlib", "ltable"]
# These define no function, so there is nothing in them to tune.
LUA_TABLES = ["lctype", "lopcodes"]

MAKEFILE = """CFLAGS = -Oz
lua: $(patsubst %.c,%.o,$(wildcard *.c))
\t$(CC) $^ -lm -o $@
test: lua
\t./lua script.lua > actual.txt && cmp actual.txt expected.txt
"""


def _tune(
    site: Site, sources: Sequence[Path], *options: str, cwd: Path | None = None
) -> list[dict[str, Any]]:
    progress(f"  tuning {len(sources)} programs with {shlex.join(options)}")
    lines = output(site.binary, "tune", *sources, *options, "--json", settings=site.settings, cwd=cwd)
    winners = [json.loads(line) for line in lines.splitlines()]
    if len(winners) != len(sources) or any(winner["gain"] is None for winner in winners):
        raise BenchError("some program has no result")
    return winners


def _timed_gain(site: Site, winner: dict[str, Any]) -> float:
    """From timings that are taken after the tuning has ended."""

    def relative(passes: str) -> float:
        options = ["--cflags=-O3", "--edit=level=3", f"--passes={passes}", "--observe=runtime", "--json"]
        answer = output(site.binary, "eval", f"builtin/{winner['program']}", *options)
        return float(json.loads(answer)["runtime_relative"])

    return 1.0 if winner["passes"] == "default<O3>" else relative("default<O3>") / relative(winner["passes"])


def _code_bytes(binary: Path) -> int:
    sections = map(str.split, output("llvm-size-22", "-A", binary).splitlines())
    return next(int(words[1]) for words in sections if words[:1] == [".text"])


def lua(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as scratch, bench.cluster.empty_site(CORES) as site:
        folder = lua_sources(Path(scratch))
        sources = sorted(source for source in folder.glob("l*.c") if source.stem not in LUA_TABLES)
        sources = sources[: bench.scaled(len(sources))]
        (folder / "Makefile").write_text(MAKEFILE)
        output("make", f"-j{CORES}", "CC=clang-22", cwd=folder)
        (folder / "expected.txt").write_text(output(folder / "lua", "script.lua", cwd=folder))
        stock = _code_bytes(folder / "lua")
        options = ["--reward=text-size", f"--budget={LUA_SECONDS}s", "--recipe=phasemill.toml"]
        winners = _tune(site, sources, *options, f"--check=make -j{CORES} test", cwd=folder)
        output("make", "-B", f"-j{CORES}", f"CC={shlex.quote(str(site.binary))} cc", "test", cwd=folder)
        ours = _code_bytes(folder / "lua")
    bench.report.paragraph(
        f"Lua 5.4, built by a Makefile through the wrapper with {len(sources)} files tuned for"
        f" {LUA_SECONDS} s each, has {ours:,} bytes of code, and {stock:,} with -Oz"
        f" ({verdict('smaller', ours < stock)})."
        f" It runs its script alike. The check rejected {sum(line['rejected'] for line in winners)} winners."
    )


def _compare(bench: Bench, reward: str, sources: Sequence[Path], rivals: dict[str, list[str]]) -> list[float]:
    """Prints a row for each of `rivals`, which are options of `tune`, and returns their gains."""
    seconds, sources, lines, gains = bench.scaled(SECONDS), sources[: bench.scaled(len(sources))], [], []
    for rival, options in rivals.items():
        with bench.cluster.empty_site(CORES) as site:
            winners = _tune(
                site, sources, f"--reward={reward}", f"--budget={seconds}s", "--cflags=-lz", *options
            )
            each = [_timed_gain(site, line) if reward == "runtime" else line["gain"] for line in winners]
        progress(
            "    "
            + ", ".join(f"{line['program']} {gain:.3f}" for line, gain in zip(winners, each, strict=True))
        )
        gains.append(geometric_mean(each))
        used = sum(line["cpu_seconds"] for line in winners) / len(winners)
        lines.append([rival, f"{gains[-1]:.3f}", f"{min(each):.3f}", f"{max(each):.3f}", f"{used:.1f}"])
    baseline = "-O3, both timed afresh," if reward == "runtime" else "-Oz"
    bench.report.paragraph(
        f"`{reward}` after {baseline} over that of the best, on {len(sources)} programs with a budget of"
        f" {seconds} CPU-seconds each."
    )
    bench.report.table(["search", "geomean", "least", "most", "CPU s"], lines)
    return gains


def _beside_random(bench: Bench, reward: str, sources: Sequence[Path]) -> None:
    gain, _ = _compare(bench, reward, sources, {"`tune`": [], "random": ["--random"]})
    bench.report.paragraph(f"Target: {verdict(str(TARGETS[reward]), gain >= TARGETS[reward])}.")


def _static(bench: Bench, reward: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        lua = lua_sources(Path(scratch))
        real = [*map(zlib_example, ZLIB), *map(bench.programs.stb, STB), *(lua / f"{name}.c" for name in LUA)]
        _beside_random(bench, reward, real)


def ir_count(bench: Bench) -> None:
    _static(bench, "ir-count")


def text_size(bench: Bench) -> None:
    _static(bench, "text-size")


def _runnable() -> list[Path]:
    return [source for source in bundled() if source.stem not in SHAPED_ON]


def runtime(bench: Bench) -> None:
    _beside_random(bench, "runtime", _runnable())


def speculative(bench: Bench) -> None:
    _compare(
        bench, "runtime", _runnable(), {space: [f"--space={space}"] for space in ("llvm", "speculative")}
    )
