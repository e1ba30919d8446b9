"""Running the commands whose output the harness reads."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path


class BenchError(Exception):
    """A figure could not be taken, or could not be trusted. A missed target is not one of these."""


def environment(settings: Mapping[str, str]) -> dict[str, str]:
    """Ours, without the user's Phasemill settings, which could point a benchmark at a real cluster."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PHASEMILL_")}
    return {**inherited, **settings}


def output(*command: str | Path, settings: Mapping[str, str] = {}, cwd: Path | None = None) -> str:
    ended = subprocess.run(
        command, env=environment(settings), cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if ended.returncode != 0:
        raise BenchError(f"`{shlex.join(map(str, command)):.300}` failed:\n{ended.stderr[-2000:]}")
    return ended.stdout


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
