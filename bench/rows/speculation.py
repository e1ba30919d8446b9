"""Whether random mixes of the speculative actions and LLVM's keep what programs do."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..cluster import Site
from ..commands import output, progress
from ..context import CORES, Bench
from ..paths import ROOT
from ..programs import CFLAGS, bundled
from ..report import verdict

SEEDS = 500
MIX = [f"--space={ROOT}/cli/tests/fixtures/speculative/mix.toml", "--reward=executed", "--observe=guards"]
LENGTH = 12

SUMMARY = """
SELECT count(DISTINCT program) AS programs, count(*) AS steps,
       count(*) FILTER (WHERE status <> 'ok') AS failures,
       count(*) FILTER (WHERE guards > 0) AS guarded,
       count(*) FILTER (WHERE guards_failed > 0) AS failing
FROM steps LEFT JOIN (SELECT run, program, id AS state_after, guards, guards_failed FROM states) AS s
     USING (run, program, state_after)
WHERE run = '{}'"""
ENDS = f"""
SELECT state_after AS state, (SELECT state_before FROM steps f
                              WHERE (f.run, f.program, f.episode, f.step) = (s.run, s.program, 0, 1)) AS start
FROM steps s WHERE run = 'csmith' AND step = {LENGTH} AND status = 'ok'"""


def _on_another_input(site: Site, state: str) -> str:
    """With this argument a csmith program prints its sums as it goes, which no profile has seen."""
    with tempfile.TemporaryDirectory() as scratch:
        code, binary = Path(scratch, "state.o"), Path(scratch, "program")
        output(site.binary, "show", state, "-o", code, settings=site.settings)
        output("clang-22", "-fuse-ld=lld", code, "-lm", "-o", binary)
        return output(binary, "1")


def mixes(bench: Bench) -> None:
    lines = []
    with bench.cluster.empty_site(CORES) as site, ThreadPoolExecutor(CORES) as pool:

        def phasemill(*arguments: str | Path) -> None:
            output(site.binary, *arguments, settings=site.settings)

        progress("  generating programs")
        wanted = bench.scaled(SEEDS)
        seeds = f"--seeds=1..{wanted + wanted // 4}"
        phasemill(
            "corpus", "generate", "csmith", "--name=csmith", seeds, f"--cflags={CFLAGS}", "--run-seconds=0.3"
        )
        for name, episodes, programs in [
            ("bundled", bench.scaled(10), list(map(str, bundled()))),
            ("csmith", 1, ["csmith", f"--sample={wanted}"]),
        ]:
            progress(f"  random episodes on the {name} programs")
            phasemill(
                "run", *programs, f"--name={name}", f"--episodes={episodes}", f"--length={LENGTH}", *MIX
            )
            (row,) = site.sql(SUMMARY.format(name))
            lines.append([name, *row.values()])
        ends = site.sql(ENDS)
        same = pool.map(
            lambda end: _on_another_input(site, end["state"]) == _on_another_input(site, end["start"]), ends
        )
        differing = list(same).count(False)
        findings = site.sql("SELECT * FROM findings")
    bench.report.failures.extend("{program}: {kind} after {actions}".format(**row) for row in findings)
    bench.report.table(
        ["corpus", "programs", "steps", "failed", "with guards", "with guards that fail"], lines
    )
    bench.report.paragraph(
        f"On an input that no profile had seen, {differing} of {len(ends)} csmith programs differ"
        f" from their start ({verdict('none', differing == 0)})."
    )
