"""Whether states that are written as C compile back to the same programs, and how long writing takes."""

import csv
import itertools
import os
import random
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..commands import BenchError, environment, output, progress
from ..context import CORES, Bench
from ..crates import lua_sources, sqlite_sources
from ..programs import CFLAGS, bundled
from ..report import number, percent, verdict
from .corpus import QUERIES

CSMITH_PROGRAMS = 300
EPISODE_LENGTH = 12
MIN_TRANSLATED = 0.99
MAX_SQLITE_SECONDS = 10
O3 = "default<O3>"
SAME, WRONG, REFUSED, FAULTY = OUTCOMES = "same output", "wrong", "not translated", "LLVM at fault"

PICTURES = """#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb/stb_image.h>
#include <stb/stb_image_write.h>
static unsigned char pixels[61 * 47 * 4];
static float light[sizeof pixels];
int main(void) {
    const char *names[] = {"a.png", "a.bmp", "a.tga", "fine.jpg", "rough.jpg", "a.hdr"};
    for (unsigned i = 0; i < sizeof pixels; i++) light[i] = (pixels[i] = i * i / 977 + i % 4 * 50) / 64.0f;
    for (int parts = 1; parts <= 4; parts++) {
        stbi_write_png(names[0], 61, 47, parts, pixels, 0);
        stbi_write_bmp(names[1], 61, 47, parts, pixels);
        stbi_write_tga(names[2], 61, 47, parts, pixels);
        stbi_write_jpg(names[3], 61, 47, parts, pixels, 95);
        stbi_write_jpg(names[4], 61, 47, parts, pixels, 40);
        stbi_write_hdr(names[5], 61, 47, parts, light);
        for (int i = 0; i < 24; i++) {
            int width, height, found, wanted = i % 4 + 1;
            unsigned char *read = stbi_load(names[i / 4], &width, &height, &found, wanted);
            unsigned sum = 0;
            for (int at = 0; at < width * height * wanted; at++) sum = sum * 31 + read[at];
            printf("%s %d %d %d %u\\n", names[i / 4], width, height, found, sum);
            stbi_image_free(read);
        }
    }
}
"""


def _behaviour(build: Sequence[str | Path], folder: Path, *words: str, seconds: float = 60) -> bytes | None:
    """What the program prints, if it builds and ends well."""
    binary = folder / "program"
    if subprocess.run([*build, "-w", "-lm", "-o", binary], capture_output=True).returncode != 0:
        return None
    (folder / "items.db").unlink(missing_ok=True)
    try:
        return subprocess.run(
            [binary, *words], cwd=folder, capture_output=True, timeout=seconds, check=True
        ).stdout
    except subprocess.SubprocessError:
        return None


def _has_goto(text: str) -> bool:
    return bool(re.search(r"\bgoto\b", re.sub(r'"(?:\\.|[^"\\\n])*"', "", text)))


def check(binary: Path, start: Path, passes: str, level: str, expected: bytes, *words: str) -> str:
    """One of `OUTCOMES`."""
    folder, command = (
        start.parent,
        [str(binary), "eval", str(start), f"--passes={passes}", "--pass-seconds=600"],
    )

    def write(name: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*command, "-o", folder / name], env=environment({}), capture_output=True, text=True
        )

    if (written := write("state.c")).returncode != 0:
        outcome = REFUSED
    elif _has_goto((folder / "state.c").read_text()):
        return WRONG
    else:
        compilers = [["gcc", level], ["clang-22", "-fuse-ld=lld", level]]
        if all(_behaviour([*own, folder / "state.c"], folder, *words) == expected for own in compilers):
            return SAME
        outcome = WRONG
    # A pass may have crashed, or made a state that is itself wrong.
    if (
        write("state.bc").returncode != 0
        or _behaviour(["clang-22", folder / "state.bc"], folder, *words) != expected
    ):
        outcome = FAULTY
    progress(f"  {outcome}: {start.stem} after '{passes}' at {level} {written.stderr:.300}")
    return outcome


def _episodes(binary: Path) -> Callable[[random.Random], dict[str, str]]:
    def actions(space: str) -> list[str]:
        rows = csv.DictReader(output(binary, "actions", "--space", space).splitlines())
        return [row["name"] for row in rows if row["preserves_behaviour"] == row["deterministic"] == "true"]

    usual = actions("llvm")
    guesses = [name for name in actions("speculative") if name not in usual]

    def draw(dice: random.Random) -> dict[str, str]:
        def episode(spaces: Sequence[list[str]]) -> str:
            steps = [dice.choice(dice.choice(spaces)) for _ in range(EPISODE_LENGTH)]
            # Few passes find anything to do while the variables are still in memory.
            steps[dice.randrange(3)] = "sroa"
            return ",".join(steps)

        return {"start": "", "-O3": O3, "random": episode([usual]), "speculative": episode([usual, guesses])}

    return draw


def trips(binary: Path, programs: Iterator[Path | int], count: int) -> Counter[tuple[str, str]]:
    """The outcomes of each kind of state, for the first `count` that finish. A number is a seed of csmith."""
    draw, tally, done = _episodes(binary), Counter[tuple[str, str]](), 0

    def trip(program: Path | int) -> list[tuple[str, str]]:
        with tempfile.TemporaryDirectory() as scratch:
            folder, source = Path(scratch), program
            if isinstance(source, int):
                source = folder / f"csmith{program}.c"
                source.write_text(output("csmith", "--seed", str(program), cwd=folder))
            if (expected := _behaviour(["gcc", CFLAGS, source], folder, seconds=1)) is None:
                return []
            start, dice = folder / f"{source.stem}.bc", random.Random(source.stem)
            output(binary, "eval", source, f"--cflags={CFLAGS}", "-o", start)
            # Optimising finds undefined behaviour, and is slow: one state of a csmith program gets it.
            states = draw(dice)
            chosen = [dice.choice(list(states))] if isinstance(program, int) else list(states)
            return [
                (kind, check(binary, start, passes, "-O2" if kind in chosen else "-O0", expected))
                for kind, passes in states.items()
            ]

    with ThreadPoolExecutor(CORES) as pool:
        while batch := list(itertools.islice(programs, count - done)):
            for outcomes in pool.map(trip, batch):
                tally.update(outcomes)
                done += bool(outcomes)
    return tally


def round_trip(bench: Bench) -> None:
    own, generated = bench.scaled(len(bundled())), bench.scaled(CSMITH_PROGRAMS)
    binary = bench.cluster.binary
    tally = trips(binary, iter(bundled()), own) + trips(binary, itertools.count(1), generated)
    kinds = dict.fromkeys(kind for kind, _ in tally)
    bench.report.paragraph(
        f"{own} bundled and {generated} csmith programs, each compiled by gcc and by clang."
    )
    bench.report.table(
        ["state", *OUTCOMES], [[kind, *(str(tally[kind, own]) for own in OUTCOMES)] for kind in kinds]
    )
    same, wrong, refused, _ = (sum(tally[kind, own] for kind in kinds) for own in OUTCOMES)
    translated = (same + wrong) / (same + wrong + refused)
    enough = verdict(f"{MIN_TRANSLATED:.0%}", translated >= MIN_TRANSLATED)
    bench.report.paragraph(
        f"{percent(translated)} were translated ({enough}),"
        f" and {wrong} were wrong or had a `goto` ({verdict('none', wrong == 0)})."
    )


def _seconds(*command: str | Path) -> float:
    """CPU time, the least of three."""

    def once() -> float:
        before = os.times()
        output(*command)
        return sum(os.times()[2:4]) - sum(before[2:4])

    return min(once() for _ in range(3))


def project(
    binary: Path, name: str, sources: Sequence[Path], *words: str
) -> Iterator[tuple[list[str], float]]:
    """A line of the table for the start and for -O3, each with the time that it took."""
    folder = sources[0].parent
    (folder / "program.toml").write_text(f"sources = {[source.name for source in sources]}")
    if not (expected := _behaviour(["gcc", *sources], folder, *words)):
        raise BenchError(f"{name} does not work as it is")
    for kind, passes in ("start", ""), ("-O3", O3):
        progress(f"  {name}, {kind}")
        state = folder / f"{name}.bc"
        printed = output(binary, "eval", folder, f"--passes={passes}", "--pass-seconds=600", "-o", state)
        count = int(printed.split("ir_count: ")[1].split()[0])
        whole = _seconds(binary, "eval", state, "-o", folder / "state.c")
        own = whole - _seconds(binary, "eval", state, "-o", folder / "state.ll")
        # Optimising SQLite twice more would take longer than all the rest.
        outcome = check(binary, state, "", "-O0" if name == "SQLite" else "-O2", expected, *words)
        lines = (folder / "state.c").read_text().count("\n")
        yield (
            [
                f"{name}, {kind}",
                f"{count:,}",
                f"{lines:,}",
                number(whole),
                number(own),
                number(whole / count * 1e6),
                outcome,
            ],
            whole,
        )


def projects(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, binary = Path(scratch), bench.cluster.binary
        lua, sqlite, pictures = lua_sources(folder), sqlite_sources(folder), folder / "pictures"
        pictures.mkdir()
        (pictures / "main.c").write_text(PICTURES)
        (sqlite / "queries.c").write_text(QUERIES)
        lines = [
            *project(binary, "stb_image", [pictures / "main.c"]),
            *project(binary, "Lua", sorted(lua.glob("*.c")), "script.lua"),
            *project(binary, "SQLite", [sqlite / "sqlite3.c", sqlite / "queries.c"]),
        ]
    header = ["state", "instructions", "lines of C", "CPU, s", "over IR text, s", "µs each", "gcc and clang"]
    bench.report.table(header, [line for line, _ in lines])
    slowest = max(seconds for _, seconds in lines[-2:])
    bench.report.paragraph(
        f"SQLite {verdict(f'in under {MAX_SQLITE_SECONDS} s', slowest < MAX_SQLITE_SECONDS)}."
    )
