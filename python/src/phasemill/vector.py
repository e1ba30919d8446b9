"""Many environments on one connection: a batch of steps is one statement, and its results are one poll."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from gymnasium import spaces
from gymnasium.error import AlreadyPendingCallError, NoAsyncCallError, ResetNeeded
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from .env import Holder, PhasemillEnv, chosen_program
from .episodes import Episodes, Options, only
from .observations import Slots

Transitions = tuple[Any, NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_], dict[str, Any]]


def _with_masks(infos: dict[str, Any], present: NDArray[np.bool_]) -> dict[str, Any]:
    batched = {}
    for name, values in infos.items():
        batched[name], batched[f"_{name}"] = values, present.copy()
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            batched[name] = np.fmax(values, 0).astype(np.int64)
            batched[f"_{name}"] &= ~np.isnan(values)
    return batched


class PhasemillVectorEnv(Holder, VectorEnv[Any, Any, Any]):
    """Gives what Gymnasium's `SyncVectorEnv` would give over `PhasemillEnv`s with the same seeds."""

    _kind: type[Episodes] = Episodes

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **options: Unpack[Options],
    ) -> None:
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**PhasemillEnv.metadata, "autoreset_mode": self.autoreset_mode}
        self._held = self._kind(num_envs, **options)
        self.num_envs, self.render_mode = num_envs, self._held.render_mode
        self.single_observation_space = self._held.observation_space()
        self.single_action_space = spaces.Discrete(len(self.actions))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._all = np.arange(num_envs)
        self._sent = np.zeros(num_envs, bool)
        # Each has a generator of its own, so its programs do not depend on the order in which results arrive.
        self._generators = np.random.default_rng().spawn(num_envs)

    @property
    def episodes(self) -> NDArray[np.int64]:
        """The current episodes' `id`s in `agent.episodes`."""
        return self._episodes.ids.copy()

    def _pick(self, slots: Slots) -> list[str]:
        return [self._episodes.pick(self._generators[slot]) for slot in slots.tolist()]

    def _per_env(self, values: ArrayLike, count: int, what: str) -> NDArray[Any]:
        if (array := np.asarray(values)).shape != (count,):
            raise ValueError(
                f"expected {count} {what}, one for each environment, not the shape {array.shape}"
            )
        return array

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Environment `i` is seeded with `seed + i`. The options are `program`, a name or one for each
        environment, and `reset_mask`, which says which to reset."""
        episodes, programs = self._episodes, chosen_program(options, "reset_mask")
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        slots = np.flatnonzero(self._per_env(mask, self.num_envs, "flags"))
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = range(seed, seed + self.num_envs)
        if seed is not None:
            for slot, own in zip(
                slots, self._per_env(np.array(seed), self.num_envs, "seeds")[slots], strict=True
            ):
                if own is not None:
                    self._generators[slot] = seeding.np_random(int(own))[0]
        if programs is None:
            programs = self._pick(slots)
        elif isinstance(programs, str):
            programs = [programs] * len(slots)
        else:
            programs = self._per_env(programs, self.num_envs, "programs")[slots].tolist()
        episodes.send(slots, programs)
        self._sent[slots] = False
        episodes.wait(slots, len(slots))
        return episodes.observations(self._all), _with_masks(
            episodes.infos(self._all), np.asarray(mask, bool)
        )

    def step(self, actions: ArrayLike, probabilities: ArrayLike | None = None) -> Transitions:
        """`probabilities` are stored with the steps."""
        self.send(actions, probabilities=probabilities)
        return self._receive(self._all)

    def send(
        self, actions: ArrayLike, env_ids: ArrayLike | None = None, probabilities: ArrayLike | None = None
    ) -> None:
        """Starts a step in the environments `env_ids`, by default all, and returns without waiting for it."""
        episodes = self._episodes
        slots = self._all if env_ids is None else self._all[np.asarray(env_ids)]
        if env_ids is not None and len(np.unique(slots)) != len(slots):
            raise ValueError("env_ids names an environment twice")
        if self._sent[slots].any():
            raise AlreadyPendingCallError("an environment's last step has not been received", "send")
        if not episodes.ids[slots].all():
            raise ResetNeeded("no episode has begun: call `reset`")
        ended = episodes.done[slots] & (self.autoreset_mode is AutoresetMode.NEXT_STEP)
        actions = self._per_env(actions, len(slots), "actions")[~ended]
        if probabilities is not None:
            probabilities = self._per_env(probabilities, len(slots), "probabilities")[~ended]
        episodes.send(slots[ended], self._pick(slots[ended]), slots[~ended], actions, probabilities)
        self._sent[slots] = True

    def receive(self, at_least: int | None = None) -> Transitions:
        """Waits until that many of the steps sent are done, by default all, and returns every one that is.

        `info["env_id"]` says which environment each element belongs to.
        """
        sent = np.flatnonzero(self._sent)
        if not len(sent):
            raise NoAsyncCallError("no step has been sent", "send")
        if at_least is not None and at_least < 1:
            raise ValueError("at_least has to be 1 or more")
        self._episodes.wait(sent, min(at_least or len(sent), len(sent)))
        slots = sent[~self._episodes.waiting[sent]]
        transitions = self._receive(slots)
        transitions[4].update(_with_masks({"env_id": slots}, np.ones(len(slots), bool)))
        return transitions

    def _receive(self, slots: Slots) -> Transitions:
        episodes, final = self._episodes, {}
        episodes.wait(slots, len(slots))
        self._sent[slots] = False
        rewards, terminated, truncated = episodes.outcomes(slots)
        if self.autoreset_mode is AutoresetMode.SAME_STEP and (ended := terminated | truncated).any():
            last, batch = np.full(len(slots), None, object), episodes.observations(slots)
            for place in np.flatnonzero(ended).tolist():
                last[place] = only(batch, place)
            final = {"final_obs": last, "final_info": _with_masks(episodes.infos(slots), ended)}
            final = _with_masks(final, ended)
            episodes.send(slots[ended], self._pick(slots[ended]))
            episodes.wait(slots, len(slots))
        infos = _with_masks(episodes.infos(slots), np.ones(len(slots), bool)) | final
        return episodes.observations(slots), rewards, terminated, truncated, infos

    def action_masks(self) -> NDArray[np.bool_]:
        """For each environment, which actions would change the state without failing."""
        return self._episodes.masks(self._all).astype(bool)

    def render(self) -> tuple[Any, ...]:
        """Each state's IR, as text."""
        return self._episodes.texts(self._all)

    def close_extras(self, **kwargs: Any) -> None:
        self._held = None
