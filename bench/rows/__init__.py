"""The rows, in the order in which they run. A row is a function that measures and prints its tables."""

from collections.abc import Callable
from typing import NamedTuple

from ..context import Bench
from . import (
    agents,
    corpus,
    export,
    faults,
    limits,
    rewards,
    scale,
    source,
    speculation,
    speed,
    storage,
    survey,
    tune,
)


class Row(NamedTuple):
    run: Callable[[Bench], None]
    title: str
    needs_compilergym: bool = False
    only_by_name: bool = False


ROWS = {
    "static": Row(speed.static, "`autophase` and `ir-count`", needs_compilergym=True),
    "many": Row(speed.many, "many small programs, import included", needs_compilergym=True),
    "executed": Row(speed.executed, "`profile` and `est-cycles` on csmith programs"),
    "bundled": Row(speed.bundled, "`profile` and `est-cycles` on the bundled programs"),
    "size": Row(speed.size, "`text-size`"),
    "scale": Row(scale.scale, "the servers' share of the CPU, and the gain from a second worker"),
    "limits": Row(limits.limits, "memory, the start of a huge run, and a repeated run"),
    "storage": Row(storage.storage, "the database at ten million steps"),
    "corpus": Row(corpus.corpus, "importing projects and many modules, and the `ssa` generator"),
    "export": Row(export.export, "datasets in each format"),
    "agents": Row(agents.agents, "an agent's steps, alone and in batches", needs_compilergym=True),
    "rewards": Row(rewards.rewards, "how well the costs rank states by their runtime"),
    "faults": Row(faults.faults, "rows and recovery through 200 faults"),
    "survey": Row(survey.survey, "every command, view, function, Python call and page, small and large"),
    "mixes": Row(
        speculation.mixes, "random mixes with the speculative actions (30 CPU-minutes)", only_by_name=True
    ),
    "source": Row(
        source.projects, "stb_image, Lua and SQLite as C, and back (6 CPU-minutes)", only_by_name=True
    ),
    "round-trip": Row(source.round_trip, "322 programs as C, and back (25 CPU-minutes)", only_by_name=True),
    "tune-ir": Row(tune.ir_count, "`tune` against -Oz in `ir-count` (40 CPU-minutes)", only_by_name=True),
    "tune-size": Row(tune.text_size, "`tune` against -Oz in `text-size` (40 CPU-minutes)", only_by_name=True),
    "tune-time": Row(tune.runtime, "`tune` against -O3 in `runtime` (40 CPU-minutes)", only_by_name=True),
    "tune-guess": Row(
        tune.speculative, "`tune` in `runtime` with the speculative space (40 CPU-minutes)", only_by_name=True
    ),
    "tune-lua": Row(tune.lua, "Lua's size, built through the wrapper (6 CPU-minutes)", only_by_name=True),
}
