"""The programs that are measured. Generated ones are kept in a folder, since choosing them takes a while."""

import itertools
import json
import re
import resource
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .commands import output
from .paths import ROOT

CFLAGS = "-I/usr/include/csmith"
FRONT_END = ["-w", "-O1", "-Xclang", "-disable-llvm-passes", "-emit-llvm", CFLAGS]
QUICK_CPU_SECONDS = 0.02

HELD_OUT_SEED = 1001
"""Where the seeds start of programs that are kept for reporting. Do not profile or tune on them."""


@dataclass(frozen=True)
class Family:
    """A kind of csmith program. Its name is in the names of kept files, so new options need a new name."""

    name: str
    instructions: range
    options: tuple[str, ...] = ()


MEDIUM = Family("csmith", range(1_000, 10_001))
SMALL = Family(
    "small",
    range(100, 1_000),
    ("--max-funcs", "3", "--max-block-depth", "2", "--max-block-size", "3", "--max-expr-complexity", "4"),
)


def zlib_example(name: str) -> Path:
    return Path(f"/usr/share/doc/zlib1g-dev/examples/{name}.c")


def bundled() -> list[Path]:
    return sorted((ROOT / "corpus/programs").glob("*.c"))


def count_instructions(ir_text: str) -> int:
    return len(re.findall(r"^  [%a-z]", ir_text, re.MULTILINE))


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _qualifies(source: Path, family: Family) -> bool:
    """Decided without Phasemill, so that it has no say in its own inputs."""
    with tempfile.TemporaryDirectory() as scratch:
        module, binary = Path(scratch, "program.ll"), Path(scratch, "program")
        output("clang-22", *FRONT_END, "-S", source, "-o", module)
        if count_instructions(module.read_text()) not in family.instructions:
            return False
        output("clang-22", "-w", "-fuse-ld=lld", module, "-lm", "-o", binary)
        before = _children_seconds()
        try:
            subprocess.run([binary], stdout=subprocess.DEVNULL, timeout=1, check=True)
        except subprocess.SubprocessError:
            return False
        return _children_seconds() - before <= QUICK_CPU_SECONDS


class Programs:
    def __init__(self, folder: Path, clang_10: Path) -> None:
        self._folder, self._clang_10 = folder, clang_10
        folder.mkdir(parents=True, exist_ok=True)

    def stb(self, name: str) -> Path:
        source = self._folder / f"{name}.c"
        source.write_text(f"#define {name.upper()}_IMPLEMENTATION\n#include <stb/{name}.h>\n")
        return source

    def csmith(self, family: Family, count: int, first_seed: int = 1) -> list[Path]:
        """The first programs from that seed on that have the family's size and finish quickly."""
        sources = (self._generated(family, seed) for seed in itertools.count(first_seed))
        return list(itertools.islice(filter(None, sources), count))

    def _generated(self, family: Family, seed: int) -> Path | None:
        source = self._folder / f"{family.name}{seed}.c"
        verdict = source.with_suffix(".qualifies")
        if not verdict.exists():
            # csmith leaves a platform.info wherever it runs.
            source.write_text(output("csmith", "--seed", str(seed), *family.options, cwd=self._folder))
            verdict.write_text(json.dumps(_qualifies(source, family)))
        return source if json.loads(verdict.read_text()) else None

    def llvm_10_bitcode(self, source: Path) -> Path:
        """CompilerGym reads nothing newer. LLVM 22 reads the same file."""
        bitcode = self._folder / f"{source.stem}.bc"
        if not bitcode.exists():
            output(self._clang_10, *FRONT_END, "-c", source, "-o", bitcode)
        return bitcode
