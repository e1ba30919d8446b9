"""Every command, view, SQL function, Python call and page, on a small and on a large input."""

import json

from ..commands import output, progress
from ..context import CORES, Bench
from ..paths import ROOT, TARGET
from ..report import number, verdict
from ..survey import commands, pages
from ..survey.inputs import WIDE, Inputs, fill, open_for_agents
from ..survey.times import Times

PAGE_MS = 1000
KINDS = ["command", "SQL", "Python", "page"]

SIZES = f"""SELECT (SELECT steps_done FROM runs WHERE name = '{WIDE}') AS steps,
                   (SELECT programs FROM runs WHERE name = 'corpus') AS functions,
                   (SELECT start_cost FROM run_programs WHERE run = 'one') AS instructions"""


def _measure(bench: Bench, inputs: Inputs) -> tuple[dict[str, str], list[Times]]:
    """Returns the size of each kind of input, and the times of each of `KINDS`."""
    of_commands, of_pages = Times(), Times()
    with bench.cluster.empty_site(CORES) as site:
        fill(site, inputs)
        progress("  commands")
        commands.time_all(site, inputs, of_commands)
        progress("  SQL and Python")
        open_for_agents(site, "agents", inputs.sources[0])
        arguments = [WIDE, str(inputs.batch), "agents", str(inputs.program), str(inputs.sources[0])]
        settings = {**site.settings, "PHASEMILL_BINARY": str(site.binary)}
        calls = output(
            TARGET / "venv/bin/python", "-m", "bench.survey.calls", *arguments, settings=settings, cwd=ROOT
        )
        progress("  pages")
        pages.time_all(site, inputs, of_pages)
        (counts,) = site.sql(SIZES)
        shell = commands.Shell(site, ROOT, of_commands)
        of_commands.take("`findings`, with a tenth of two runs failed", "run", lambda: shell.run("findings"))
        shell.time("run", "delete", WIDE)
    sizes = {
        "program": f"{int(counts['instructions']):,} instructions",
        "corpus": f"{int(counts['functions']):,} functions",
        "sources": f"{len(inputs.sources)} from csmith",
        "run": f"{int(counts['steps']):,} stored steps",
        "batch": f"{inputs.batch:,} at once",
    }
    return sizes, [of_commands, *map(Times, json.loads(calls)), of_pages]


def survey(bench: Bench) -> None:
    (small_sizes, small), (large_sizes, large) = (
        _measure(bench, Inputs.of(bench, is_large=is_large)) for is_large in (False, True)
    )
    bench.report.paragraph("Wall-clock milliseconds of one try. A view gives its first 10,000 rows as text.")
    sizes = [[kind, size, large_sizes[kind]] for kind, size in small_sizes.items()]
    bench.report.table(["input", "small", "large"], sizes)
    for title, few, many in zip(KINDS, small, large, strict=True):
        lines = [[what, kind, number(ms), number(many[what][1])] for what, (kind, ms) in few.items()]
        bench.report.table([title, "input", "small", "large"], lines)
    slowest = max(
        ms for times in (small[-1], large[-1]) for what, (_, ms) in times.items() if "until" not in what
    )
    bench.report.paragraph(
        verdict(f"The slowest page took {number(slowest)} ms. Under {PAGE_MS:,}", slowest < PAGE_MS)
    )
    if missing := commands.untimed(bench.cluster.binary, small[0]):
        bench.report.paragraph(f"**Not timed: {', '.join(missing)}.**")
