"""The binary, and the one `phasemill up --local` of a process that was given no URL.

The kernel ends that server with this process, however it dies (`PR_SET_PDEATHSIG`). The kernel's "parent" is
the thread that spawned it, so a thread of its own does that, and lives as long as the server.
"""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future

from .errors import UnavailableError

DATABASE_URL = "PHASEMILL_DATABASE_URL"

# An interpreter of its own does this, because `preexec_fn` can deadlock a process that has threads.
_BIND_AND_EXECUTE = """
import ctypes, os, signal, sys
PR_SET_PDEATHSIG = 1
failed = ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
if failed or os.getppid() != int(sys.argv[1]):
    sys.exit("cannot tie the server's life to Python's")
os.execv(sys.argv[2], sys.argv[2:])
"""


def binary() -> str:
    wanted = os.environ.get("PHASEMILL_BINARY") or "phasemill"
    if (found := shutil.which(wanted)) is None:
        raise UnavailableError(
            f"cannot find the program `{wanted}`: put `phasemill` on the PATH or name it in PHASEMILL_BINARY."
            " Without it, pass a cluster's `url` and the name of an existing `run`"
        )
    return found


class _Server:
    def __init__(self) -> None:
        self._owner = os.getpid()
        started: Future[str] = Future()
        self._thread = threading.Thread(target=self._keep, args=[binary(), started], daemon=True)
        self._thread.start()
        self.url = started.result()
        atexit.register(self._stop)

    def _keep(self, program: str, started: Future[str]) -> None:
        try:
            with (
                tempfile.TemporaryFile("w+", errors="replace") as log,
                subprocess.Popen(
                    [sys.executable, "-ISc", _BIND_AND_EXECUTE, str(self._owner), program, "up", "--local"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                    # Ctrl-C at a prompt or in a notebook is meant for Python's work, not for the server.
                    start_new_session=True,
                ) as self._process,
            ):
                assert self._process.stdout
                if url := self._process.stdout.readline().strip().partition("=")[2]:
                    started.set_result(url)
                    return
                self._process.wait()
                log.seek(0)
                raise UnavailableError(f"`phasemill up --local` did not start: {log.read().strip()}")
        except Exception as error:
            started.set_exception(error)

    def is_up(self) -> bool:
        """A forked child uses its parent's server, and has neither the thread nor the process to ask."""
        return os.getpid() != self._owner or self._thread.is_alive()

    def _stop(self) -> None:
        if os.getpid() == self._owner:
            self._process.terminate()
            self._thread.join()


_server: _Server | None = None
_starting = threading.Lock()


def _renew_lock() -> None:
    global _starting
    _starting = threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)


def database_url(url: str | None) -> str:
    """The given URL, or else the environment's, or else that of this process's private server."""
    global _server
    if url := (url or "").strip() or os.environ.get(DATABASE_URL, "").strip():
        return url
    with _starting:
        if _server is None or not _server.is_up():
            _server = _Server()
        return _server.url
