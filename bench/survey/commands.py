"""Times each command, from its start to its end. One that serves is timed until it is ready."""

import csv
import io
import re
import shlex
import tempfile
from pathlib import Path

from ..cluster import AMQP_URL, Site, serving
from ..commands import BenchError, output
from ..measure import RUN
from ..programs import CFLAGS
from .inputs import WIDE, Inputs
from .times import Times

CRASH = "--reward=ir-count --episodes=1 --length=1 --finish=trigger-verifier-error"


class Shell:
    def __init__(self, site: Site, folder: Path, times: Times) -> None:
        self.site, self.folder, self.times = site, folder, times

    def run(self, line: str) -> str:
        return output(self.site.binary, *shlex.split(line), settings=self.site.settings, cwd=self.folder)

    def time(self, kind: str, what: str, rest: str = "") -> str:
        """`what` is the part of the command line that the table shows."""
        return self.times.take(f"`{what}`", kind, lambda: self.run(f"{what} {rest}"))


def _on_a_program(shell: Shell, program: Path) -> None:
    source = shlex.join([str(program), f"--cflags={CFLAGS}"])
    shell.time("program", "eval", f"{source} --passes=sroa,instcombine,gvn")
    shell.time("program", "eval --observe=text-size", f"{source} --passes=sroa,instcombine,gvn")
    shell.time("program", "eval --command", f"{source} --passes=sroa,instcombine,gvn")
    shell.time("program", "run --episodes=10", f"{source} --reward=ir-count --name=one")
    (state,) = shell.site.sql("SELECT max(final_state) AS id FROM episodes WHERE run = 'one'")
    shell.time("program", "show", state["id"])
    shell.time("program", "show --emit=c", state["id"])
    shell.time("program", "diff", f"one {program.stem} 0")
    shell.time("program", "run --dry-run", f"{source} --reward=ir-count")
    shell.time("program", "tune --budget=10evals", f"{source} --reward=ir-count --recipe=phasemill.toml")
    shell.site = Site(shell.site.binary, {**shell.site.settings, "PHASEMILL_RECIPE": "phasemill.toml"}, {})
    compile_it = shlex.join(["-w", "-c", CFLAGS, str(program), "-o", "out.o"])
    shell.time("program", "cc", compile_it)
    shell.time("program", "c++", f"-x c {compile_it}")
    shell.run(f"run {source} {CRASH} --name=broken")
    found = csv.DictReader(io.StringIO(shell.time("run", "findings")))
    finding = next(row["id"] for row in found if row["signature"].startswith("start"))
    shell.time("program", "findings reduce --seconds=20", finding)


def _on_a_corpus(shell: Shell, inputs: Inputs) -> None:
    shell.time("corpus", "corpus generate ssa", f"{shlex.join(inputs.ssa)} --name=functions")
    shell.time("corpus", "corpus add", "functions --name=again")
    shell.time("corpus", "corpus list", "functions")
    shell.time("corpus", "corpus tag", "functions one two")
    shell.time("corpus", "run --episodes=1", "functions --reward=ir-count --name=corpus")
    shell.time("corpus", "tune --budget=5evals", "functions --reward=ir-count --name=tuned")
    shell.time("corpus", "pick", "tuned")
    shell.time("corpus", "export --best", "tuned -o best")
    shell.time("corpus", "corpus remove", "again")
    seeds = f"--seeds=1..{len(inputs.sources)}"
    shell.time("sources", "corpus generate csmith", f"{seeds} --options='--max-funcs 3' --name=random")
    shell.time("sources", "export --programs", f"{RUN} -o whole")
    shell.time("sources", "import", "whole --name=imported")
    shell.time("sources", "verify --episodes=10", RUN)


def _on_the_database(shell: Shell) -> None:
    shell.time("run", "status")
    shell.time("run", "wait", WIDE)
    shell.time("run", "sql", "'SELECT 1'")
    shell.time("run", "export", f"{WIDE} -o wide")
    shell.run("run functions --reward=ir-count --episodes=1000000 --name=stopped --detach")
    shell.time("corpus", "cancel", "stopped")
    shell.time("run", "resume", WIDE)
    for what, rest in ("config edit", "level=2"), ("config show", ""), ("config history", ""):
        shell.time("run", what, rest)
    for what in "migrate", "doctor", "actions", "completions bash":
        shell.time("run", what)


def _servers(site: Site, times: Times) -> None:
    def until_ready(settings: dict[str, str], what: str, *options: str) -> None:
        with serving(site.binary, settings, *what.split(), *options) as server:
            assert server.stdout
            if not times.take(f"`{what}`, until ready", "run", server.stdout.readline):
                raise BenchError(f"`phasemill {what}` did not start")

    def until_listed(role: str) -> None:
        listed = f"SELECT id FROM store.process WHERE role = '{role}'"
        before = len(site.sql(listed))
        with serving(site.binary, site.settings, role) as server:

            def wait() -> None:
                while len(site.sql(listed)) == before:
                    if server.poll() is not None:
                        raise BenchError(f"`phasemill {role}` did not start")

            times.take(f"`{role}`, until ready", "run", wait)

    until_ready(dict(site.settings), "ui", "--listen=127.0.0.1:0")
    if AMQP_URL in site.settings:
        until_listed("coordinator")
        until_listed("worker")
    with tempfile.TemporaryDirectory(prefix="phasemill-bench-") as home:
        alone = {"PHASEMILL_HOME": home}
        for when in "first", "later":
            times.take(
                f"`status` with no server, {when}", "", lambda: output(site.binary, "status", settings=alone)
            )
        until_ready(alone, "up --local")
        until_ready(alone, "up")


def time_all(site: Site, inputs: Inputs, times: Times) -> None:
    with tempfile.TemporaryDirectory(prefix="phasemill-bench-") as folder:
        shell = Shell(site, Path(folder), times)
        _on_a_program(shell, inputs.program)
        _on_a_corpus(shell, inputs)
        _on_the_database(shell)
    _servers(site, times)


def untimed(binary: Path, times: Times, command: str = "") -> list[str]:
    """The commands that the help lists and `times` lacks."""
    listed = re.search(r"Commands:\n(.*?)\n\n", output(binary, "help", *command.split()), re.DOTALL)
    if not listed:
        return [] if any(re.match(f"`{re.escape(command)}[ `]", what) for what in times) else [command]
    below = [name for name in re.findall(r"^  (\S+)", listed[1], re.MULTILINE) if name != "help"]
    return [name for word in below for name in untimed(binary, times, f"{command} {word}".strip())]
