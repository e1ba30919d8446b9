"""CPU time of process trees, read from outside.

A process's time is in exactly one place: its own clock while it runs or is a zombie, and its parent's
`cutime` and `cstime` once it has been reaped. Summing both over a tree therefore misses nothing, provided
that orphans stay in the tree and that nothing is reaped while the tree is read.
"""

import ctypes
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
PR_SET_CHILD_SUBREAPER = 36


class Process(NamedTuple):
    parent: int
    is_zombie: bool
    reaped_seconds: float


def adopt_orphans() -> None:
    """Makes orphaned descendants our children. Otherwise init would reap them, and their time with them."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def _clock_seconds(pid: int) -> float:
    """The clock of `clock_getcpuclockid`. /proc rounds down to 10 ms, which adds up over many processes."""
    return time.clock_gettime(~pid << 3 | 2)


def _descendants() -> dict[int, Process]:
    by_parent: defaultdict[int, dict[int, Process]] = defaultdict(dict)
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            fields = (folder / "stat").read_text(errors="replace").rpartition(") ")[2].split()
            reaped = (int(fields[13]) + int(fields[14])) / TICKS_PER_SECOND
            process = Process(int(fields[1]), fields[0] == "Z", reaped)
            by_parent[process.parent][int(folder.name)] = process
    found, parents = {}, [os.getpid()]
    while parents:
        children = by_parent.pop(parents.pop(), {})
        found.update(children)
        parents.extend(children)
    return found


class Snapshot:
    """This process's descendants at one moment."""

    def __init__(self, *, exact: bool = True) -> None:
        """An exact one is read again until nothing has come or gone meanwhile, so it needs a quiet moment."""
        while True:
            self.processes = _descendants()
            self.own_seconds = dict.fromkeys(self.processes, 0.0)
            for pid in self.processes:
                with suppress(OSError):
                    self.own_seconds[pid] = _clock_seconds(pid)
            if not exact or self.processes == _descendants():
                return

    def children(self, parent: int, without: Collection[int] = ()) -> Iterator[int]:
        return (pid for pid, child in self.processes.items() if child.parent == parent and pid not in without)

    def seconds(self, pid: int, without: Collection[int] = ()) -> float:
        """All that `pid` and its descendants have used, dead or alive, less the trees under `without`."""
        return self.own_seconds[pid] + self.seconds_below(pid, without)

    def seconds_below(self, pid: int, without: Collection[int] = ()) -> float:
        living = sum(self.seconds(child, without) for child in self.children(pid, without))
        return self.processes[pid].reaped_seconds + living
