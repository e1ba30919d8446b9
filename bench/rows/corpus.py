"""Importing real projects and very many modules, and generating `ssa` programs."""

import tempfile
import time
from pathlib import Path

from ..cluster import Site
from ..commands import BenchError, output, progress
from ..context import CORES, Bench
from ..crates import lua_sources, sqlite_sources
from ..paths import ROOT
from ..report import number, verdict
from ..timed import timed
from .export import MOST_GROWTH

MODULES, LEAST_RATE = 100_000, 1_000
EPISODES = 3

QUERIES = r"""#include <stdio.h>
#include "sqlite3.h"
static int show(void *unused, int count, char **values, char **names) {
    for (int column = 0; column < count; column++) printf("%s=%s\n", names[column], values[column]);
    return 0;
}
int main(void) {
    sqlite3 *database;
    return sqlite3_open("items.db", &database) || sqlite3_exec(database,
        "CREATE TABLE item AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000)"
        " SELECT i, i * i % 97 AS kind FROM n; CREATE INDEX by_kind ON item (kind);"
        "SELECT kind, count(*), avg(i) FROM item GROUP BY kind ORDER BY 2 DESC, 1 LIMIT 5", show, 0, 0)
        || sqlite3_close(database);
}
"""
CRATE = '[package]\nname = "words"\nversion = "0.1.0"\nedition = "2024"\n[dependencies]\nstrsim = "0.11"\n'
WORDS = """fn main() {
    let words: std::collections::BTreeSet<_> = (0..300).map(|n| format!("{:x}", n * 7919)).collect();
    let worker = std::thread::spawn(move || words.iter().map(|word| strsim::levenshtein(word, "face")).sum());
    println!("{}", worker.join().map_or(0, |sum: usize| sum));
}
"""
MODULE = """define i32 @scale(i32 %value, i32 %limit) {
  %scaled = mul i32 %value, 3
  %is_over = icmp sgt i32 %scaled, %limit
  %result = select i1 %is_over, i32 %limit, i32 %scaled
  ret i32 %result
}
"""


def _projects(folder: Path) -> dict[str, list[str | Path]]:
    """The arguments with which each is imported."""
    lua, sqlite, crate = lua_sources(folder), sqlite_sources(folder), folder / "words"
    (sqlite / "queries.c").write_text(QUERIES)
    (crate / "src").mkdir(parents=True)
    (crate / "Cargo.toml").write_text(CRATE + "[workspace]\n")
    (crate / "src/main.rs").write_text(WORDS)
    (lua / "script.lua").replace(folder / "script.lua")
    return {
        "Lua": [lua, "--link", "--arguments=script.lua", "--data-files=script.lua"],
        "SQLite": [sqlite / "sqlite3.c", sqlite / "queries.c", "--link"],
        "C++": [ROOT / "cli/tests/fixtures/ledger.cpp"],
        "Cargo": [crate],
    }


def _seconds(site: Site, folder: Path, *arguments: str | Path) -> float:
    began = time.monotonic()
    output(site.binary, *arguments, settings=site.settings, cwd=folder)
    return time.monotonic() - began


def _project(site: Site, folder: Path, name: str, arguments: list[str | Path]) -> list[str]:
    progress(f"  importing and running {name}")
    imported = _seconds(site, folder, "corpus", "add", f"--name={name}", *arguments)
    ran = _seconds(site, folder, "run", name, f"--name={name}", f"--episodes={EPISODES}")
    (row,) = site.sql(
        "SELECT max(ir_count) AS size, count(*) FILTER (WHERE status = 'ok' AND final_cost > 0) AS good"
        f" FROM episodes JOIN programs ON name = program WHERE run = '{name}'"
    )
    return [name, f"{int(row['size']):,}", number(imported), f"{row['good']} of {EPISODES}", number(ran)]


def _write_modules(folder: Path, count: int) -> None:
    """They differ in the name of their function, which bitcode keeps as plain bytes."""
    folder.mkdir()
    (folder / "model.txt").write_text(MODULE.replace("scale(", "scale0000000("))
    output("llvm-as-22", folder / "model.txt", "-o", folder / "model.bin")
    model = (folder / "model.bin").read_bytes()
    for place in range(count):
        (folder / f"{place}.bc").write_bytes(model.replace(b"scale0000000", b"scale%07d" % place))


def _modules(bench: Bench, folder: Path) -> None:
    costs = []
    for count in bench.scaled(MODULES // 10), bench.scaled(MODULES):
        progress(f"  importing {count:,} modules")
        _write_modules(folder / str(count), count)
        with bench.cluster.empty_site(CORES) as site:
            costs.append(timed(site, count, "corpus", "add", folder / str(count), unit="added"))
            if site.sql("SELECT count(DISTINCT id) FROM programs") != [{"count": str(count)}]:
                raise BenchError("some modules are missing")
    small, large = costs
    lines = [[f"{cost.count:,}", number(cost.rate), number(cost.peak_mib)] for cost in costs]
    bench.report.table(["modules", "a second", "peak MiB"], lines)
    is_flat = large.peak_mib <= MOST_GROWTH * small.peak_mib
    bench.report.paragraph(
        f"{verdict(f'{LEAST_RATE:,} a second', large.rate >= LEAST_RATE)}; {verdict('flat', is_flat)}."
    )


def _ssa(bench: Bench, folder: Path) -> None:
    progress("  checking the WebAssembly of ssa programs")
    with bench.cluster.empty_site(CORES) as site:
        generate = ["corpus", "generate", "ssa"]
        counting = _seconds(site, folder, *generate, "--ops=5", "--defs=3", "--uses=3", "--count")
        _seconds(site, folder, *generate, "--ops=4", "--defs=3", "--uses=2")
        (folder / "verify.txt").write_text("verify")
        _seconds(
            site,
            folder,
            "run",
            "ssa",
            "--reward=text-size",
            "--policy=list",
            "--sequences",
            folder / "verify.txt",
        )
        (row,) = site.sql("SELECT count(*), count(*) FILTER (WHERE status = 'ok') AS good FROM episodes")
    bench.report.paragraph(
        f"The WebAssembly of {row['good']} of {row['count']} `ssa` programs does what their IR says."
        f" Counting those of 5, 3, 3 takes {number(counting)} s"
        f" ({verdict('under 1 s', counting < 1)})."
    )


def corpus(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with bench.cluster.empty_site(CORES) as site:
            lines = [_project(site, folder, *project) for project in _projects(folder).items()]
        bench.report.table(["project", "instructions", "import, s", "episodes ok", "run, s"], lines)
        _modules(bench, folder)
        _ssa(bench, folder)
