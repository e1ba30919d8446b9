"""Where the binary, the peers and the generated programs are."""

import argparse
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")


def add_options(parser: argparse.ArgumentParser) -> None:
    for name, default, meaning in [
        ("--phasemill", "optimised/phasemill", "the binary"),
        ("--peers", "peers", "where CompilerGym is, or is to be installed"),
        ("--inputs", "bench-inputs", "where generated programs are kept"),
    ]:
        parser.add_argument(
            name,
            type=lambda text: Path(text).resolve(),
            default=TARGET / default,
            metavar="PATH",
            help=f"{meaning} [default: target/{default}]",
        )
