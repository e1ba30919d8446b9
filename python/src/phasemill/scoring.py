"""Scores whole lists of passes, which are all submitted at once."""

import re
import reprlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Unpack

import numpy as np

from . import rewards, runs
from .client import MOST_ITEMS, Client, Row
from .episodes import literal
from .rewards import RelativeTo
from .runs import Programs, Run, Settings

Proposal = str | Iterable[str | int] | None

DEFAULT_LENGTH = 100

# In one transaction, so that no episode can end before its steps are in.
_OPEN_AND_SUBMIT = """
    WITH opened AS MATERIALIZED (
        SELECT agent.open_many(%(client)s, %(run)s, %(programs)s::text[], %(open_key)s) AS ids
    )
    SELECT ids, CASE WHEN cardinality(%(places)s::integer[]) > 0 THEN agent.submit_many(
        %(client)s, ARRAY(SELECT ids[place] FROM unnest(%(places)s::integer[]) AS place),
        %(steps)s::integer[], %(actions)s::text[], NULL, %(submit_key)s
    ) END
    FROM opened"""


@dataclass(frozen=True)
class Score:
    status: str
    """`ok`, the status of the step that failed, or `invalid` for a proposal that was not tried."""
    reward: float
    cost: int | None = None
    start_cost: int | None = None
    o3_cost: int | None = None
    oz_cost: int | None = None
    actions: tuple[str, ...] = ()
    """Those that were tried. After a failure, the last is the one that failed."""
    detail: str | None = None


class _Trial(NamedTuple):
    run: str
    program: str
    actions: tuple[str, ...]


def _parse(proposal: Proposal, run: Run, names: Mapping[str | int, str]) -> tuple[str, ...]:
    if isinstance(proposal, str):
        proposal = runs.listed(re.sub(r"^\s*--?passes=", "", proposal))
    if not isinstance(proposal, Iterable) or isinstance(proposal, bytes | Mapping):
        raise ValueError(f"{reprlib.repr(proposal)} is not a list of actions")
    actions: list[str] = []
    for item in proposal:
        if len(actions) == run.length:
            raise ValueError(f"there are more than {run.length} actions")
        name = item.strip().strip("'\"`").lstrip("-") if isinstance(item, str) else item
        if isinstance(name, bool) or not isinstance(name, str | int | np.integer) or name not in names:
            raise ValueError(f"there is no action {reprlib.repr(item)}")
        actions.append(names[name])
    return tuple(actions)


def _places(client: Client, programs: Iterable[str], settings: Settings) -> dict[str, tuple[Run, str]]:
    """For each program, its run and its name there."""
    if (name := settings.get("run")) is not None:
        run = runs.existing_run(client, name, (), settings)
        runs.require_programs(run, programs)
        return {program: (run, program) for program in programs}
    # With a run for each, a program is imported once, whatever others it comes with in later batches.
    places = {}
    for program in programs:
        run = runs.shared_run(client, [program], (), Settings(length=DEFAULT_LENGTH) | settings)
        if len(run.programs) != 1:
            raise ValueError(f"`{program}` is {len(run.programs)} programs, and a sequence is for one")
        places[program] = run, run.programs[0]
    return places


def _submit(client: Client, trials: Sequence[_Trial]) -> list[int]:
    lengths = [len(trial.actions) for trial in trials]
    ((ids, _),) = client.rows(
        _OPEN_AND_SUBMIT,
        run=trials[0].run,
        programs=[trial.program for trial in trials],
        places=literal(np.repeat(np.arange(1, len(trials) + 1), lengths)),
        steps=literal(np.concatenate([np.arange(1, length + 1) for length in lengths])),
        actions=[action for trial in trials for action in trial.actions],
        open_key=client.key(),
        submit_key=client.key(),
    )
    return list(ids)


def _last_results(client: Client, trials: Iterable[_Trial]) -> dict[_Trial, Row]:
    by_run = defaultdict(list)
    for trial in trials:
        by_run[trial.run].append(trial)
    waiting: dict[int, _Trial] = {}
    for group in by_run.values():
        size = MOST_ITEMS // max(1, *(len(trial.actions) for trial in group))
        for first in range(0, len(group), size):
            chunk = group[first : first + size]
            waiting.update(zip(_submit(client, chunk), chunk, strict=True))
    last = {}
    while waiting:
        columns = "episode_id, step, status, detail, cost, start_cost, o3_cost, oz_cost"
        for _, episode, step, status, *rest in client.poll(columns, len(waiting), list(by_run)):
            if status != "ok" or step == len(waiting[episode].actions):
                last[waiting.pop(episode)] = (step, status, *rest)
    return last


def evaluate(
    programs: Programs,
    sequences: Iterable[Proposal],
    *,
    relative_to: RelativeTo = "start",
    failure_reward: float = -1.0,
    **settings: Unpack[Settings],
) -> list[Score]:
    """Applies each sequence to the program at the same place, or all of them to one program.

    A sequence is a list of names or numbers, or text such as "sroa,gvn" or "-sroa -gvn". One that cannot be
    read, or that fails, gets `failure_reward` and leaves the others alone.
    """
    rewards.check(relative_to)
    if isinstance(sequences, str):
        raise TypeError("`sequences` is a list of sequences, even if there is only one")
    proposals, names = list(sequences), runs.paths(programs)
    if len(names) == 1:
        names *= len(proposals)
    if len(names) != len(proposals):
        raise ValueError(f"there are {len(names)} programs for {len(proposals)} sequences")
    if not proposals:
        return []
    client = runs.connect(settings)
    places = _places(client, dict.fromkeys(names), settings)
    # The runs all have the same settings.
    actions = places[names[0]][0].actions
    known: dict[str | int, str] = {key: name for at, name in enumerate(actions) for key in (at, name)}

    plans: list[_Trial | Score] = []
    for name, proposal in zip(names, proposals, strict=True):
        run, program = places[name]
        try:
            plans.append(_Trial(run.name, program, _parse(proposal, run, known)))
        except ValueError as error:
            plans.append(Score("invalid", failure_reward, detail=str(error)))
    last = _last_results(client, dict.fromkeys(plan for plan in plans if isinstance(plan, _Trial)))

    def score(trial: _Trial) -> Score:
        step, status, detail, cost, start, o3, oz = last[trial]
        reward = failure_reward
        if status == "ok":
            reward = (start - cost) / rewards.unit(
                relative_to, *np.array([[start], [o3], [oz]], float)
            ).item()
        return Score(status, reward, cost, start, o3, oz, trial.actions[:step], detail)

    return [score(plan) if isinstance(plan, _Trial) else plan for plan in plans]
