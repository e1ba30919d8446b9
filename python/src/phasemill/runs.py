"""Finding the run that an environment works in, and making it with the binary if need be."""

import hashlib
import os
import re
import subprocess
import uuid
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, Unpack

from psycopg.errors import InsufficientPrivilege

from .client import PATIENCE, Client, require_open
from .errors import PhasemillError
from .local import DATABASE_URL, binary, database_url

Program = str | os.PathLike[str]
Programs = Program | Sequence[Program]
Names = str | Sequence[str]

# Forked children inherit it, and so share their parent's runs.
_THIS_PROCESS = uuid.uuid4().hex
# A slow import reports to standard error, between the messages that matter.
_PROGRESS = re.compile(r"^\w+: [\d,]+/[\d,]+ programs, .*\n", re.MULTILINE)


class RunSettings(TypedDict, total=False):
    """The options of `phasemill run` that have the same names."""

    reward: str
    length: int
    space: str
    without: Names
    finish: str
    cflags: str
    edit: str | Sequence[str]


class Settings(RunSettings, total=False):
    run: str | None
    url: str | None
    patience: float


@dataclass(frozen=True)
class Run:
    name: str
    length: int
    reward: str
    actions: tuple[str, ...]
    """The space's, less those that the run is without."""
    programs: tuple[str, ...]


def listed(names: Names) -> list[str]:
    """From a list, or from text in which commas or spaces part the names, except inside brackets."""
    if not isinstance(names, str):
        return [name.strip() for name in names]
    items, depth = [""], 0
    for piece in re.split(r"([,\s()<>])", names):
        depth += (piece in ("(", "<")) - (piece in (")", ">"))
        if depth == 0 and (piece == "," or piece.isspace()):
            items.append("")
        else:
            items[-1] += piece.strip()
    return [item for item in items if item]


def paths(programs: Programs) -> list[str]:
    each = [programs] if isinstance(programs, str | os.PathLike) else programs
    return [os.fspath(program) for program in each]


def connect(settings: Settings) -> Client:
    if unknown := settings.keys() - Settings.__optional_keys__:
        raise TypeError(f"unexpected keyword argument `{min(unknown)}`")
    return Client(settings.get("url"), settings.get("patience", PATIENCE))


def create_run(
    programs: Programs,
    name: str,
    *,
    observe: Names = "autophase",
    url: str | None = None,
    **settings: Unpack[RunSettings],
) -> str:
    """Imports the programs into a new run for agents, and returns its name, to be passed as `run`."""
    if unknown := settings.keys() - RunSettings.__optional_keys__:
        raise TypeError(f"unexpected keyword argument `{min(unknown)}`")
    _create(database_url(url), name, _arguments(paths(programs), listed(observe), settings))
    return name


def _arguments(programs: Sequence[str], observe: Iterable[str], settings: RunSettings) -> list[str]:
    if not programs:
        raise ValueError("`programs` is empty")
    options: dict[str, Any] = {
        name: value for name, value in settings.items() if name in RunSettings.__optional_keys__
    }
    if without := listed(options.pop("without", ())):
        options["without"] = ",".join(sorted(without))
    # Left out, it would stand for observations that nobody reads.
    options["observe"] = ",".join(sorted({"ir-count", *observe}))
    edits = options.pop("edit", ())
    flags = [f"--{name}={value}" for name, value in sorted(options.items())]
    flags += [f"--edit={edit}" for edit in ([edits] if isinstance(edits, str) else edits)]
    return [*flags, "--", *(os.path.expanduser(program) for program in programs)]  # noqa: PTH111


def _create(url: str, name: str, arguments: Sequence[str]) -> None:
    ended = subprocess.run(
        [binary(), "run", "--policy=agent", f"--name={name}", *arguments],
        env={**os.environ, DATABASE_URL: url},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    said = _PROGRESS.sub("", ended.stderr).strip().removeprefix("phasemill: ")
    if ended.returncode != 0:
        raise PhasemillError(said or f"`phasemill run` ended with the code {ended.returncode}")
    if said:
        warnings.warn(said, stacklevel=2)


def _version(path: Path) -> list[tuple[str, int, int]]:
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    found = ((file, file.stat()) for file in files if file.is_file())
    return [(str(file.resolve()), facts.st_size, facts.st_ctime_ns) for file, facts in found]


def _shared_name(client: Client, programs: Sequence[str], arguments: Sequence[str], space: str) -> str:
    """Only the bundled programs are known to stay the same from one process to the next: a file may include
    any header, and a corpus may be added to."""
    identity: list[object] = [arguments, _version(Path(binary())), _version(Path(space))]
    try:
        identity += client.rows("SELECT max(version) FROM configs")
    except InsufficientPrivilege:
        raise PhasemillError(
            "this login may not create runs, so pass the name of an existing `run`"
        ) from None
    for path in (Path(program).expanduser() for program in programs):
        if path.parts[:1] != ("builtin",) or path.exists():
            identity += [_THIS_PROCESS, _version(path.parent if path.name == "program.toml" else path)]
    return f"python-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"


def shared_run(client: Client, programs: Sequence[str], observe: Iterable[str], settings: RunSettings) -> Run:
    """An open run with these settings, which is made if there is none."""
    arguments = _arguments(programs, observe, settings)
    stem = _shared_name(client, programs, arguments, settings.get("space", "optclang"))
    # Of many processes that start at once, one imports and the others wait for it.
    client.rows("SELECT pg_advisory_lock(hashtextextended(%(stem)s, 0))", stem=stem)
    try:
        query = "SELECT name, status FROM agent.runs WHERE name = %(name)s"
        name, number = stem, 1
        while (found := client.rows(query, name=name)) and found[0][1] != "open":
            number += 1
            name = f"{stem}-{number}"
        if not found:
            _create(client.url, name, arguments)
    finally:
        client.rows("SELECT pg_advisory_unlock_all()")
    return existing_run(client, name, (), {})


def existing_run(client: Client, name: str, observe: Iterable[str], settings: RunSettings) -> Run:
    """Settings that are given have to be the run's own."""
    found = client.rows(
        """SELECT status, error, length, reward, observe, actions, without, config -> 'space' ->> 'name',
                  jsonb_path_query_array(config, '$.measure.finish[*].name'),
                  ARRAY(SELECT program FROM agent.programs WHERE run = r.name)
           FROM agent.runs r WHERE name = %(name)s""",
        name=name,
    )
    if not found:
        raise PhasemillError(f"there is no run for agents called `{name}`; `phasemill.create_run` makes one")
    status, error, length, reward, observed, actions, without, space, finish, programs = found[0]
    require_open(name, status, error)
    if late := settings.keys() & {"cflags", "edit"}:
        raise ValueError(f"the run `{name}` is made already, so `{min(late)}` cannot apply")
    for setting, actual, wanted in [
        ("length", length, settings.get("length", length)),
        ("reward", reward, settings.get("reward", reward)),
        ("space", space, settings.get("space", space)),
        ("without", sorted(without), sorted(listed(settings.get("without", without)))),
        ("finish", ",".join(finish), "".join(settings.get("finish", ",".join(finish)).split())),
    ]:
        if actual != wanted:
            raise ValueError(f"the run `{name}` has {setting}={actual!r}, not {wanted!r}")
    if missing := sorted(set(observe) - {"ir-count", *observed}):
        raise ValueError(
            f"the run `{name}` does not observe {', '.join(missing)}; it has {', '.join(observed)}"
        )
    allowed = tuple(action for action in actions if action not in without)
    return Run(name, length, reward, allowed, tuple(sorted(programs)))


def require_programs(run: Run, programs: Iterable[str]) -> None:
    if unknown := set(programs).difference(run.programs):
        raise ValueError(
            f"the run `{run.name}` has no program `{min(unknown)}`; its first is `{run.programs[0]}`"
        )
