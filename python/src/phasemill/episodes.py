"""A batch of slots, each of which holds one episode at a time. A lone environment is a batch of one.

Everything about the slots is an array, so that the work for each step is numpy's.
"""

import copy
from collections.abc import Sequence
from itertools import compress
from typing import Any, Self, TypeVar, Unpack

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from numpy.typing import ArrayLike, NDArray

from . import observations, rewards, runs
from .client import MOST_ITEMS, Row
from .errors import PhasemillError, UnavailableError
from .observations import Probe, Slots
from .rewards import RelativeTo
from .runs import Names, Programs, Settings

T = TypeVar("T")

NO_SLOTS: Slots = np.empty(0, np.intp)

_OPEN = "agent.open_many(%(client)s, %(run)s, %(programs)s::text[], %(open_key)s)"
_SUBMIT = """agent.submit_many(%(client)s, %(episodes)s::bigint[], %(steps)s::integer[], %(actions)s::text[],
                               %(probabilities)s::float8[], %(submit_key)s)"""
_COLUMNS = "episode_id, step, status, detail, done, changed, state, cost, start_cost, o3_cost, oz_cost"


class Options(Settings, total=False):
    """What docs/python.md lists for `Phasemill-v0`."""

    programs: Programs | None
    observe: Names
    relative_to: RelativeTo
    failure_reward: float | None
    action_mask: bool
    render_mode: str | None


def literal(numbers: NDArray[Any]) -> str:
    """An array as Postgres reads it. psycopg takes several times as long over a list."""
    return f"{{{str(numbers.tolist())[1:-1]}}}"


def _quoted(name: str) -> str:
    """As an element of such an array."""
    return '"{}"'.format(name.replace("\\", "\\\\").replace('"', '\\"'))


def _with_own_arrays(original: T) -> T:
    twin = copy.copy(original)
    vars(twin).update({name: it.copy() for name, it in vars(twin).items() if isinstance(it, np.ndarray)})
    return twin


class Episodes:
    def __init__(
        self,
        count: int,
        *,
        also_observe: Sequence[str] = (),
        programs: Programs | None = None,
        observe: Names = "autophase",
        relative_to: RelativeTo = "start",
        failure_reward: float | None = None,
        action_mask: bool = False,
        render_mode: str | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if not 1 <= count <= MOST_ITEMS:
            raise ValueError(f"num_envs has to be from 1 to {MOST_ITEMS:,}")
        if render_mode not in (None, "ansi"):
            raise ValueError(f"the only render_mode is 'ansi', not {render_mode!r}")
        rewards.check(relative_to)
        self._relative_to, self._failure_reward, self.render_mode = relative_to, failure_reward, render_mode
        self._shown = runs.listed(observe)
        self._is_dict = not isinstance(observe, str) or len(self._shown) > 1
        if not self._shown or not set(self._shown) <= set(observations.NAMES):
            raise ValueError(f"cannot observe {observe!r}; choose from {', '.join(observations.NAMES)}")
        needed = {*self._shown, *also_observe, *compress(["probe", "ir"], [action_mask, render_mode])}

        self.client = runs.connect(settings)
        if (name := settings.get("run")) is None:
            sources = runs.paths("builtin" if programs is None else programs)
            self.run = runs.shared_run(self.client, sources, needed, settings)
            self.programs = self.run.programs
        else:
            self.run = runs.existing_run(self.client, name, needed, settings)
            self.programs = self.run.programs if programs is None else tuple(runs.paths(programs))
            if not self.programs:
                raise ValueError("`programs` is empty")
        self._known_programs = frozenset(self.run.programs)
        runs.require_programs(self.run, self.programs)
        self._actions = np.array([_quoted(name) for name in self.run.actions], object)
        self.observed = {name: observations.observed(name, count, self.client, self.run) for name in needed}

        self._slots: dict[int, int] = {}
        self.ids = np.zeros(count, np.int64)
        self.steps = np.zeros(count, np.int64)
        self.waiting, self.failed, self._changed = np.zeros((3, count), bool)
        self.done = np.ones(count, bool)
        self.rewards = np.zeros(count)
        self.costs = np.full((4, count), np.nan)
        """Those of the last good state, the start state, -O3 and -Oz."""
        self._program, self._status, self._detail, self._state = np.full((4, count), None, object)

    def observation_space(self) -> spaces.Space[Any]:
        each = {name: copy.deepcopy(self.observed[name].space) for name in self._shown}
        return spaces.Dict(each) if self._is_dict else each[self._shown[0]]

    def pick(self, generator: np.random.Generator) -> str:
        return self.programs[generator.integers(len(self.programs))]

    def send(
        self,
        opening: Slots = NO_SLOTS,
        programs: Sequence[str] = (),
        stepping: Slots = NO_SLOTS,
        actions: ArrayLike = NO_SLOTS,
        probabilities: ArrayLike | None = None,
        *,
        hasty: bool = False,
    ) -> None:
        """Opens episodes in some slots and submits a step in others, in one statement."""
        calls: list[str] = []
        values: dict[str, object] = {}
        if len(opening):
            if not self._known_programs.issuperset(programs):
                runs.require_programs(self.run, programs)
            calls.append(_OPEN)
            values |= {"run": self.run.name, "programs": list(programs), "open_key": self.client.key()}
        if len(stepping):
            calls.append(_SUBMIT)
            values |= self._submission(stepping, np.asarray(actions), probabilities)
        if not calls:
            return
        # If Ctrl-C comes in between, it is not known what was sent, and these slots can only be reset.
        slots = np.concatenate([opening, stepping])
        was_done, self.done[slots] = self.done[slots], True
        call = self.client.hasty if hasty else self.client.rows
        try:
            ((ids, *_),) = call(f"SELECT {', '.join(calls)}", **values)
        except PhasemillError as error:
            if not isinstance(error, UnavailableError):
                self.done[slots] = was_done
            raise
        if len(opening):
            self._adopt(opening, ids)
            self._program[opening] = programs
        self.waiting[slots] = True

    def step(self, slots: Slots, actions: ArrayLike, probabilities: ArrayLike | None) -> None:
        """Submits a step in each slot, and waits for them all."""
        try:
            self.send(stepping=slots, actions=actions, probabilities=probabilities, hasty=True)
            self.wait(slots, len(slots))
        finally:
            self.client.unflushed = None

    def _submission(
        self, slots: Slots, actions: NDArray[Any], probabilities: ArrayLike | None
    ) -> dict[str, object]:
        if self.done[slots].any():
            raise ResetNeeded("the episode has ended, or has not begun: call `reset`")
        if actions.dtype.kind not in "iu" or actions.min() < 0 or actions.max() >= len(self._actions):
            raise ValueError(f"an action is a whole number from 0 to {len(self._actions) - 1}, not {actions}")
        return {
            "episodes": literal(self.ids[slots]),
            "steps": literal(self.steps[slots] + 1),
            "actions": f"{{{','.join(self._actions[actions].tolist())}}}",
            "probabilities": None if probabilities is None else literal(np.asarray(probabilities, float)),
            "submit_key": self.client.key(),
        }

    def _adopt(self, slots: Slots, ids: Sequence[int]) -> None:
        for old in self.ids[slots].tolist():
            self._slots.pop(old, None)
        self._slots.update(zip(ids, slots.tolist(), strict=True))
        self.ids[slots] = ids

    def fork(self, episode: int, step: int) -> Self:
        """A batch of one gives another, on the same client, which then waits for its first result."""
        query = "SELECT agent.fork(%(client)s, %(episode)s::bigint, %(step)s::integer, %(key)s)"
        (ids,) = self.client.rows(query, episode=episode, step=step, key=self.client.key())
        twin = _with_own_arrays(self)
        twin.observed = {name: _with_own_arrays(observed) for name, observed in self.observed.items()}
        twin._slots = {}
        twin._adopt(np.zeros(1, np.intp), ids)
        twin.waiting[0] = True
        return twin

    def wait(self, slots: Slots, at_least: int) -> None:
        """Returns once that many of these slots have their results."""
        # A step that changed nothing leaves the observations as they are, so they are not even unpacked.
        fresh = (
            f"CASE WHEN changed IS NOT FALSE THEN {each.expression} END" for each in self.observed.values()
        )
        columns = ", ".join([_COLUMNS, *fresh])
        while (expected := at_least - len(slots) + np.count_nonzero(self.waiting[slots])) > 0:
            rows = self.client.poll(columns, int(expected), [self.run.name])
            # Others are of episodes that were reset while they waited.
            if rows := [row for row in rows if row[1] in self._slots]:
                self._take(rows)

    def _take(self, rows: Sequence[Row]) -> None:
        _, ids, steps, status, detail, done, changed, state, *rest = zip(*rows, strict=True)
        slots = np.array([self._slots[episode] for episode in ids], np.intp)
        self.steps[slots], self.done[slots], self.waiting[slots] = steps, done, False
        self._status[slots], self._detail[slots], self._state[slots] = status, detail, state
        self.failed[slots] = failed = self._status[slots] != "ok"
        # It is NaN for an episode's first result, and for a failure.
        change = np.array(changed, float)
        self._changed[slots] = change == 1

        before, costs = self.costs[0, slots], np.array(rest[:4], float)
        unit = rewards.unit(self._relative_to, *costs[1:])
        earned = np.where(np.isnan(change), 0, (before - costs[0]) / unit)
        if failed.any():
            forfeit = -1 - np.maximum(costs[1] - before, 0) / unit
            earned = np.where(
                failed, forfeit if self._failure_reward is None else self._failure_reward, earned
            )
            costs[0, failed] = before[failed]
        self.rewards[slots], self.costs[:, slots] = earned, costs

        if (is_new := (change != 0) & ~failed).any():
            new, chosen = slots[is_new], is_new.tolist()
            for observed, values in zip(self.observed.values(), rest[4:], strict=True):
                observed.store(new, list(compress(values, chosen)))
        for slot in slots[failed & (self.steps[slots] == 0)]:
            raise PhasemillError(
                f"the start state of `{self._program[slot]}` gives {self._status[slot]}: {self._detail[slot]}"
            )

    def observations(self, slots: Slots) -> Any:
        """After a failed step, they are those of the state before it."""
        each = {name: self.observed[name].batch(slots) for name in self._shown}
        return each if self._is_dict else each[self._shown[0]]

    def outcomes(self, slots: Slots) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_]]:
        """The rewards, and whether each episode has terminated and whether it was truncated."""
        failed = self.failed[slots]
        return self.rewards[slots], failed, self.done[slots] & ~failed

    def infos(self, slots: Slots) -> dict[str, NDArray[Any]]:
        """Every array of floats holds costs, with NaN for those that are undefined."""
        cost, start_cost, o3_cost, oz_cost = self.costs[:, slots]
        infos = {
            "program": self._program[slots],
            "step": self.steps[slots],
            "status": self._status[slots],
            "detail": self._detail[slots],
            "changed": self._changed[slots],
            "state": self._state[slots],
            "cost": np.where(self.failed[slots], np.nan, cost),
            "start_cost": start_cost,
            "o3_cost": o3_cost,
            "oz_cost": oz_cost,
        }
        if "probe" in self.observed:
            infos["action_mask"] = self.masks(slots)
        return infos

    def masks(self, slots: Slots) -> NDArray[np.int8]:
        if not isinstance(probe := self.observed.get("probe"), Probe):
            raise ValueError("make the environment with action_mask=True")
        return probe.masks[slots]

    def texts(self, slots: Slots) -> tuple[str, ...]:
        if self.render_mode is None:
            raise ValueError("make the environment with render_mode='ansi'")
        return tuple(self.observed["ir"].batch(slots))


def only(batch: Any, place: int) -> Any:
    """One slot's observation, out of a batch."""
    return {name: each[place] for name, each in batch.items()} if isinstance(batch, dict) else batch[place]
