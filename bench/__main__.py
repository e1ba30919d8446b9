"""Times Phasemill beside its peers. Markdown goes to stdout, and progress to stderr."""

import argparse
import signal
import sys
import time

from . import cpu, machine, paths
from .cluster import Cluster
from .commands import BenchError, progress
from .context import Bench
from .measure import LENGTH
from .programs import Programs
from .report import Report
from .rivals import CompilerGym
from .rows import ROWS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./x bench",
        description=__doc__,
        epilog="\n".join(["rows:", *(f"  {name:12}{row.title}" for name, row in ROWS.items())]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help="[default: all but those that state their CPU-minutes]"
    )
    parser.add_argument("--local", action="store_true", help="use `phasemill up --local`, with no RabbitMQ")
    parser.add_argument(
        "--fraction",
        type=float,
        default=1.0,
        help="shrink the counts of episodes and programs, for a quick try",
    )
    paths.add_options(parser)
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.rows if name not in ROWS]:
        parser.error(f"there is no row called {unknown[0]}; choose from {', '.join(ROWS)}")
    if not 0 < args.fraction <= 1:
        parser.error("--fraction must be above 0, and at most 1")
    if not args.phasemill.is_file():
        parser.error(f"there is no binary at {args.phasemill}")
    args.rows = args.rows or [name for name, row in ROWS.items() if not row.only_by_name]
    return args


def introduce(report: Report, args: argparse.Namespace) -> None:
    report.paragraph(machine.describe(args.phasemill))
    mode, servers = (
        ("in local mode", "Postgres")
        if args.local
        else ("as a cluster", "its coordinator, RabbitMQ and Postgres")
    )
    report.paragraph(
        f"Times in ms are CPU per step, in random {LENGTH}-step episodes. Phasemill runs {mode}, from an"
        " empty database, and every process counts. Of its CPU, *import* is the `run` command with its"
        f" children, *servers* is {servers}, and *running* is the evaluated programs."
    )
    if args.fraction < 1:
        report.paragraph(
            f"**Counts are scaled by {args.fraction:g}: these figures are not comparable with the targets,"
            " or with a full run's.**"
        )


def explain(error: BenchError) -> None:
    progress("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))


def main() -> int:
    args = parse_arguments()
    compilergym, report = CompilerGym(args.peers), Report()
    if any(ROWS[name].needs_compilergym for name in args.rows):
        try:
            compilergym.install()
        except BenchError as error:
            others = " ".join(name for name, row in ROWS.items() if not row.needs_compilergym)
            error.add_note(f"These rows run without it: {others}")
            explain(error)
            return 1
    introduce(report, args)
    cpu.adopt_orphans()
    status = 0
    with Cluster(args.phasemill, local=args.local) as cluster:
        bench = Bench(cluster, Programs(args.inputs, compilergym.clang), compilergym, report, args.fraction)
        for name in args.rows:
            began = time.monotonic()
            report.heading(f"{name}: {ROWS[name].title}")
            try:
                ROWS[name].run(bench)
            except BenchError as error:
                explain(error)
                report.failures.clear()
                report.paragraph("**This row could not be measured.**")
                status = 1
            progress(f"{name} took {time.monotonic() - began:.0f} s\n")
    return status


if __name__ == "__main__":
    # These would otherwise end the harness and leave its servers running.
    for ending in signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
