"""`Phasemill-v0`."""

import copy
import math
from collections.abc import Iterator
from typing import Any, Self, Unpack

import gymnasium
import numpy as np
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from numpy.typing import NDArray

from .episodes import Episodes, Options, only

_SLOT = np.zeros(1, np.intp)


def _plain(infos: dict[str, NDArray[Any]]) -> Iterator[tuple[str, Any]]:
    """Undefined costs are left out, since Gymnasium's vector environments cannot batch None with numbers."""
    for name, values in infos.items():
        value = values.item() if values.ndim == 1 else values[0]
        if values.dtype.kind != "f":
            yield name, value
        elif not math.isnan(value):
            yield name, int(value)


def chosen_program(options: dict[str, Any] | None, *others: str) -> Any:
    if unknown := (options or {}).keys() - {"program", *others}:
        raise ValueError(f"`reset` has no option `{min(unknown)}`; `program` chooses the program")
    return (options or {}).get("program")


class Holder:
    """What a lone environment and a vector one have in common."""

    _held: Episodes | None = None

    @property
    def _episodes(self) -> Episodes:
        if self._held is None:
            raise ClosedEnvironmentError("the environment is closed")
        return self._held

    @property
    def run(self) -> str:
        """The name under which the episodes appear in SQL and in exports."""
        return self._episodes.run.name

    @property
    def url(self) -> str:
        """The database's URL, password included."""
        return self._episodes.client.url

    @property
    def actions(self) -> tuple[str, ...]:
        """The actions' names, by number."""
        return self._episodes.run.actions

    @property
    def programs(self) -> tuple[str, ...]:
        """The names that `reset` picks from."""
        return self._episodes.programs


class PhasemillEnv(Holder, gymnasium.Env[Any, Any]):
    """Episodes of passes on a program, rewarded by the fall in its cost."""

    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012
    _kind: type[Episodes] = Episodes

    def __init__(self, **options: Unpack[Options]) -> None:
        self._held = self._kind(1, **options)
        self.observation_space = self._held.observation_space()
        self.action_space = gymnasium.spaces.Discrete(len(self.actions))
        self.render_mode = self._held.render_mode

    @property
    def episode(self) -> int:
        """The current episode's `id` in `agent.episodes`."""
        if not (episode := int(self._episodes.ids[0])):
            raise ResetNeeded("no episode has begun: call `reset`")
        return episode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Picks a program at random, unless `options["program"]` names one."""
        super().reset(seed=seed)
        episodes = self._episodes
        program = chosen_program(options) or episodes.pick(self.np_random)
        with episodes.client.turn:
            episodes.send(_SLOT, [program])
            episodes.wait(_SLOT, 1)
        return self.observe()

    def step(
        self, action: Any, probability: float | None = None
    ) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """`action` is a number or a name. `probability` is stored with the step."""
        episodes = self._episodes
        if isinstance(action, str):
            if action not in self.actions:
                raise ValueError(f"there is no action `{action}`; `actions` lists them")
            action = self.actions.index(action)
        chances = None if probability is None else [probability]
        with episodes.client.turn:
            episodes.step(_SLOT, np.reshape(action, 1), chances)
        observation, info = self.observe()
        reward, terminated, truncated = episodes.outcomes(_SLOT)
        return observation, reward.item(), terminated.item(), truncated.item(), info

    def observe(self) -> tuple[Any, dict[str, Any]]:
        """The current observation and info."""
        info = dict(_plain(self._episodes.infos(_SLOT)))
        return only(self._episodes.observations(_SLOT), 0), info

    def fork(self, step: int | None = None) -> Self:
        """A new environment whose episode has this one's first `step` steps: by default, all that succeeded.

        Forks share one connection, so there can be thousands, and they take turns if threads step them.
        """
        episodes, twin = self._episodes, copy.copy(self)
        if step is None:
            step = int(episodes.steps[0] - episodes.failed[0])
        with episodes.client.turn:
            twin._held = episodes.fork(self.episode, int(step))
            twin._held.wait(_SLOT, 1)
        twin._np_random, twin.action_space = copy.deepcopy((self._np_random, self.action_space))
        return twin

    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions would change the state without failing. sb3-contrib looks for this name."""
        return np.asarray(self._episodes.masks(_SLOT)[0], bool)

    def render(self) -> Any:
        """The state's IR, as text."""
        return self._episodes.texts(_SLOT)[0]

    def close(self) -> None:
        self._held = None
