"""Private servers, and on them a Phasemill with an empty database for each measurement."""

import csv
import io
import itertools
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from .commands import BenchError, environment, output
from .cpu import Snapshot

DATABASE_URL = "PHASEMILL_DATABASE_URL"
AMQP_URL = "PHASEMILL_AMQP_URL"

COORDINATOR, WORKERS, POSTGRES, BROKER = "coordinator", "workers", "Postgres", "RabbitMQ"


@dataclass(frozen=True)
class Site:
    """A running Phasemill."""

    binary: Path
    settings: Mapping[str, str]
    parts: Mapping[str, int]
    """The process at the root of each part."""

    def sql(self, query: str) -> list[dict[str, str]]:
        answer = output(self.binary, "sql", "--raw", query, settings=self.settings)
        return list(csv.DictReader(io.StringIO(answer)))


def _stop(process: subprocess.Popen[str]) -> None:
    """An interruption has to wait for this, or the home would be removed from under a server."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
    try:
        process.terminate()
        process.wait()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def serving(binary: Path, settings: Mapping[str, str], *arguments: str) -> Iterator[subprocess.Popen[str]]:
    """Runs a command that works until it is stopped. Its log is shown if something goes wrong meanwhile."""
    with (
        tempfile.TemporaryFile("w+") as log,
        # With a process group of its own it misses the terminal's Ctrl-C, and is stopped in its turn.
        subprocess.Popen(
            [binary, *arguments],
            env=environment(settings),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            process_group=0,
        ) as process,
    ):
        try:
            yield process
        except BenchError as error:
            log.seek(0)
            if text := log.read()[-2000:].strip():
                error.add_note(f"`phasemill {arguments[0]}` said: {text}")
            raise
        finally:
            _stop(process)


@contextmanager
def _up(binary: Path, workers: int, *, local: bool) -> Iterator[Site]:
    with tempfile.TemporaryDirectory(prefix="phasemill-bench-") as home:
        settings = {"PHASEMILL_HOME": home}
        with serving(binary, settings, "up", f"--workers={workers}", *(["--local"] if local else [])) as up:
            assert up.stdout
            while (DATABASE_URL if local else AMQP_URL) not in settings:
                name, _, url = up.stdout.readline().strip().removeprefix("export ").partition("=")
                if not url:
                    raise BenchError("`phasemill up` did not start")
                settings[name] = url
            yield Site(binary, settings, {WORKERS: up.pid, **_keepers(up.pid)})


def _keepers(up: int) -> dict[str, int]:
    """Each server's processes, epmd among them, are under one `phasemill keep SERVER HOME`."""
    keepers = {}
    for pid in Snapshot().children(up):
        match Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
            case [_, b"keep", server, *_]:
                keepers[POSTGRES if server.lower() == b"postgres" else BROKER] = pid
    return keepers


def _await_members(site: Site, processes: list[subprocess.Popen[str]]) -> None:
    deadline = time.monotonic() + 60
    while len(site.sql("SELECT DISTINCT role FROM store.process")) < len(processes):
        if time.monotonic() > deadline or any(process.poll() is not None for process in processes):
            raise BenchError("the coordinator or the worker did not start")
        time.sleep(0.05)


class Cluster(ExitStack):
    """Starts its servers when they are first needed, and stops them on exit."""

    def __init__(self, binary: Path, *, local: bool) -> None:
        super().__init__()
        self.binary, self.local = binary, local
        self._servers: Site | None = None
        self._databases = (f"bench_{number}" for number in itertools.count())

    @contextmanager
    def empty_site(self, workers: int) -> Iterator[Site]:
        """In local mode the coordinator is inside the part called `WORKERS`."""
        with (
            _up(self.binary, workers, local=True) if self.local else self._on_shared_servers(workers) as site
        ):
            yield site

    @contextmanager
    def _on_shared_servers(self, workers: int) -> Iterator[Site]:
        # RabbitMQ takes longer to start than most rows take to run, so one `up` lends its servers to all.
        # Its own coordinator and worker stay idle on another database.
        servers = self._servers = self._servers or self.enter_context(_up(self.binary, 1, local=False))
        database = next(self._databases)
        url = urlsplit(servers.settings[DATABASE_URL])._replace(path=f"/{database}").geturl()
        settings = {**servers.settings, DATABASE_URL: url}
        servers.sql(f"CREATE DATABASE {database}")
        try:
            output(self.binary, "migrate", settings=settings)
            with (
                serving(self.binary, settings, "coordinator") as coordinator,
                serving(self.binary, settings, "worker", f"--workers={workers}") as worker,
            ):
                parts = {**servers.parts, COORDINATOR: coordinator.pid, WORKERS: worker.pid}
                site = Site(self.binary, settings, parts)
                _await_members(site, [coordinator, worker])
                yield site
        finally:
            # Left in place, it would be vacuumed and checkpointed at the next measurement's expense.
            servers.sql(f"DROP DATABASE {database} WITH (FORCE)")
