"""One client of the SQL interface for agents: a connection, a name and a cursor.

Every call carries a key and every poll a cursor, so any statement can be sent again after a lost connection.
"""

import itertools
import logging
import os
import threading
import time
import uuid
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from .errors import PhasemillError, RunClosedError, UnavailableError
from .local import database_url

Row = tuple[Any, ...]

MOST_ITEMS = 100_000
"""In one call, or one poll."""
PATIENCE = 60.0
_POLL_SECONDS = 1.0
_RETRY_SECONDS = 0.1
# With these, a server that vanishes without closing the connection is noticed in about half a minute.
_CONNECTION_DEFAULTS = {
    "application_name": "phasemill-python",
    "client_encoding": "UTF8",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}

_log = logging.getLogger("phasemill")


def _close(connection: psycopg.Connection[Row], owner: int) -> None:
    # A forked child shares the socket, and would end its parent's session.
    if os.getpid() == owner:
        connection.close()


def require_open(run: str, status: str, error: str | None) -> None:
    if status == "parked":
        raise RunClosedError(
            f"the run `{run}` is parked, because a job keeps failing: {error}."
            " Mend that, and `phasemill resume` opens it again"
        )
    if status != "open":
        raise RunClosedError(f"the run `{run}` is {status}")


class Client:
    """The connection closes when the last reference goes, since an environment's forks share it."""

    def __init__(self, url: str | None, patience: float) -> None:
        self.url = database_url(url)
        self.name = f"python-{uuid.uuid4().hex}"
        self.turn = threading.Lock()
        """Whoever shares the client holds this from a call until its results are in."""
        self._patience = patience
        self._owner = os.getpid()
        self._keys = itertools.count()
        self._cursor = self._announced = 0
        self.unflushed: tuple[str, dict[str, object]] | None = None
        """The call that `hasty` made. Whoever has had its results clears this."""
        try:
            self._connect()
        except psycopg.OperationalError as error:
            raise UnavailableError(f"cannot connect to Postgres: {error}") from None
        except psycopg.errors.InvalidSchemaName:
            raise UnavailableError("the database is not set up for agents; run `phasemill migrate`") from None

    def _connect(self) -> None:
        try:
            settings: dict[str, Any] = {**_CONNECTION_DEFAULTS, **conninfo_to_dict(self.url)}
        except psycopg.ProgrammingError:
            # libpq's message would quote the URL, password and all.
            raise ValueError("the database's URL is not of the form postgres://USER@HOST/DATABASE") from None
        self._connection = psycopg.connect(autocommit=True, prepare_threshold=0, **settings)
        weakref.finalize(self, _close, self._connection, self._owner)
        self._statement = self._connection.cursor(binary=True)
        self._statement.execute("SELECT agent.listen(%s)", [self.name])
        if self.unflushed:
            self._statement.execute(self.unflushed[0].encode(), self.unflushed[1] | {"client": self.name})

    def key(self) -> str:
        return str(next(self._keys))

    def rows(self, query: str, **values: object) -> list[Row]:
        """`%(client)s` stands for this client's name."""
        if os.getpid() != self._owner:
            raise PhasemillError("an environment cannot be used in a forked process; make a new one there")
        values["client"] = self.name
        deadline = None
        while True:
            try:
                if self._connection.closed:
                    self._connect()
                return self._statement.execute(query.encode(), values).fetchall()
            except psycopg.Error as error:
                if error.sqlstate and error.sqlstate.startswith("PM"):
                    kind = RunClosedError if error.sqlstate == "PM005" else PhasemillError
                    raise kind(error.diag.message_primary) from None
                if not self._connection.closed:
                    raise
                if deadline is None:
                    _log.warning("lost the connection to Postgres, and will try again: %s", error)
                    deadline = time.monotonic() + self._patience
                elif time.monotonic() > deadline:
                    raise UnavailableError(
                        f"no answer from Postgres for {self._patience:g} s: {error}"
                    ) from None
                else:
                    time.sleep(_RETRY_SECONDS)

    def hasty(self, select: str, **values: object) -> list[Row]:
        """Does not wait for the disk, since the commit of the call's results will.

        A crash of Postgres in between can lose the call, so it is made again on any new connection.
        """
        query = f"{select}, set_config('synchronous_commit', 'off', true)"
        rows = self.rows(query, **values)
        self.unflushed = query, values
        return rows

    def poll(self, columns: str, expected: int, runs: Sequence[str]) -> list[Row]:
        """Waits for new results, of which at least `expected` are due. Each row starts with its cursor."""
        # Through `agent.poll`, Postgres would unpack an observation even where a CASE leaves it out.
        query = f"""SELECT cursor, {columns} FROM agent.results WHERE client = %(client)s
                    AND cursor > %(after)s::bigint AND cursor <= %(after)s::bigint + {MOST_ITEMS}
                    ORDER BY cursor"""
        unserved_since = None
        while True:
            self._await_cursor(self._cursor + expected)
            if rows := self.rows(query, after=self._cursor):
                self._cursor = rows[-1][0]
                return rows
            if (missing := self._missing_part(runs)) is None:
                unserved_since = None
            elif unserved_since is None:
                _log.warning("waiting for a %s to start", missing)
                unserved_since = time.monotonic()
            elif time.monotonic() - unserved_since > self._patience:
                raise UnavailableError(
                    f"the cluster has had no {missing} for {self._patience:g} s: start `phasemill {missing}`,"
                    " or pass a longer `patience`"
                )

    def _await_cursor(self, cursor: int) -> None:
        """A notification carries the newest cursor, so a batch is fetched by one poll, once it is whole."""
        deadline = time.monotonic() + _POLL_SECONDS
        try:
            while self._announced < cursor and (left := deadline - time.monotonic()) > 0:
                for notice in self._connection.notifies(timeout=left, stop_after=1):
                    self._announced = max(self._announced, int(notice.payload))
        except psycopg.OperationalError:
            # The poll that follows connects again.
            pass

    def _missing_part(self, runs: Sequence[str]) -> str | None:
        query = "SELECT name, status, error, workers, coordinators FROM agent.runs WHERE name = ANY(%(runs)s)"
        found: Mapping[str, Row] = {row[0]: row[1:] for row in self.rows(query, runs=list(runs))}
        missing = None
        for run in runs:
            status, error, workers, coordinators = found.get(run, ("deleted", None, 0, 0))
            require_open(run, status, error)
            if not (workers and coordinators):
                missing = "coordinator" if workers else "worker"
        return missing
