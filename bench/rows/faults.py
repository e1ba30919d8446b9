"""The long form of the fault suite in cli/tests/e2e/faults, on each version of RabbitMQ."""

import os
import shutil

from ..commands import BenchError, output, progress
from ..context import Bench
from ..paths import ROOT, TARGET

FAULTS = 200
SUITE = "cargo test --release --locked --workspace --test e2e faults::report -- --ignored --nocapture"
RABBITMQ_4 = TARGET / "rabbitmq-4"


def _report(bench: Bench, broker_folder: str) -> None:
    progress(f"  {bench.scaled(FAULTS)} faults on the broker in {broker_folder}")
    settings = {"FAULT_COUNT": str(bench.scaled(FAULTS)), "PATH": f"{broker_folder}:{os.environ['PATH']}"}
    lines = output(*SUITE.split(), settings=settings, cwd=ROOT).splitlines()
    bench.report.paragraph(next(line[line.index("RabbitMQ") :] for line in lines if "RabbitMQ" in line))
    bench.report.paragraph("\n".join(line for line in lines if line.startswith("|")))


def faults(bench: Bench) -> None:
    _report(bench, "/usr/lib/rabbitmq/bin")
    if not (RABBITMQ_4 / "bin/rabbitmq-server").exists():
        if not shutil.which("micromamba"):
            raise BenchError("RabbitMQ 4 comes from conda-forge, which needs `micromamba` on PATH")
        output("micromamba", "create", "-y", "-p", RABBITMQ_4, "-c", "conda-forge", "rabbitmq-server=4")
    _report(bench, str(RABBITMQ_4 / "bin"))
