"""Calls the scripts in peers/. Each timing is in CPU milliseconds a step."""

import json
import subprocess
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from .commands import BenchError, output
from .measure import LENGTH
from .paths import ROOT
from .programs import CFLAGS

SCRIPTS = ROOT / "bench/peers"


def _episodes(program: Path, episodes: int) -> list[str]:
    # With one seed for all, the luck of a few episodes would be the same on every program, and a mean
    # over programs would not average it out.
    return [f"--episodes={episodes}", f"--length={LENGTH}", f"--seed={zlib.crc32(program.name.encode())}"]


def opt_loop(source: Path, episodes: int, mode: Literal["counts", "native"]) -> float:
    options = [*_episodes(source, episodes), f"--mode={mode}", "--", CFLAGS]
    return float(
        json.loads(output(sys.executable, SCRIPTS / "opt_loop.py", source, *options))["cpu_ms_per_step"]
    )


class CompilerGym:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.clang = folder / "env/bin/clang"
        self.llvm_dis = folder / "env/bin/llvm-dis"

    def install(self) -> None:
        if subprocess.run([SCRIPTS / "setup.sh", self._folder], stdout=sys.stderr).returncode != 0:
            raise BenchError("CompilerGym could not be installed")

    def _call(self, *arguments: str | Path) -> Any:
        return json.loads(output(self._folder / "run", "python", SCRIPTS / "compilergym.py", *arguments))

    def time_one(self, bitcode: Path, episodes: int) -> float:
        """Leaves out loading the program."""
        return float(self._call(bitcode, *_episodes(bitcode, episodes))["cpu_ms_per_step"])

    def time_many(self, warm_up: Path, bitcode: Sequence[Path], episodes: int) -> float:
        """Includes loading each program into the one environment, but not starting that on `warm_up`."""
        options = [*_episodes(warm_up, episodes), "--one-environment"]
        return float(self._call(warm_up, *bitcode, *options)["cpu_ms_per_step"])

    def features(self, bitcode: Path) -> dict[str, list[int]]:
        answer = self._call(bitcode, "--features")
        return {name: answer[name] for name in ("autophase", "instcount")}
