"""`OptClang-v0`: the interface of gym-OptClang, with its names for what `info` holds."""

from typing import Any, Unpack

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from .env import PhasemillEnv
from .episodes import Episodes, Options
from .observations import Plain, Slots
from .vector import PhasemillVectorEnv

LEAST_SHARE = 0.01
"""Functions that have no more than this are not listed in `FunctionUsageDict`."""
DETERMINISTIC_DEVIATION = 0.01

_FIXED: Options = {"space": "optclang", "without": (), "observe": "profile"}
_DEFAULTS: Options = {"length": 9, "finish": "default<O3>"}


class _OptClangEpisodes(Episodes):
    def __init__(self, count: int, **options: Unpack[Options]) -> None:
        if refused := options.keys() & {*_FIXED, "relative_to", "failure_reward"}:
            raise TypeError(f"OptClang-v0 has no setting `{min(refused)}`; Phasemill-v0 has")
        super().__init__(
            count, also_observe=["function-profile", "function-cycles"], **(_DEFAULTS | options | _FIXED)
        )
        self._deviations = np.zeros(count)
        if self.run.reward == "runtime":
            self.observed["samples"] = Plain(count, spaces.Space(), "runtime_samples")

    def outcomes(self, slots: Slots) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_]]:
        _, terminated, truncated = super().outcomes(slots)
        # The step that resets a vector's environment earns nothing.
        return np.where(terminated, -1.0, self.steps[slots] > 0), terminated, truncated

    def infos(self, slots: Slots) -> dict[str, NDArray[Any]]:
        infos = super().infos(slots)
        features, usage, deviations = np.full((3, len(slots)), None, object)
        profiles = self.observed["function-profile"].batch(slots)
        cycles = self.observed["function-cycles"].batch(slots)
        for place, slot in enumerate(slots.tolist()):
            features[place] = {} if self.failed[slot] else dict(profiles[place])
            parts = {} if self.failed[slot] else {name: own.item() for name, own in cycles[place]}
            total = sum(parts.values())
            usage[place] = {name: own / total for name, own in parts.items() if own > LEAST_SHARE * total}
            if self.steps[slot] == 0:
                self._deviations[slot] = self._measured_deviation(slots[place : place + 1]) or (
                    DETERMINISTIC_DEVIATION * infos["start_cost"][place]
                )
            deviations[place] = float(self._deviations[slot])
        return infos | {
            "Target": infos["program"].copy(),
            "TotalCyclesStat": infos["cost"].copy(),
            "FunctionUsageDict": usage,
            "Features": features,
            "Deviation": deviations,
        }

    def _measured_deviation(self, slot: Slots) -> float | None:
        (samples,) = self.observed["samples"].batch(slot) if "samples" in self.observed else [None]
        return float(np.std(samples, ddof=1)) if samples and len(samples) > 1 else None


class OptClangEnv(PhasemillEnv):
    """A step earns +1 if the program still works, and -1 if not. `ShapedReward` pays for speed."""

    _kind = _OptClangEpisodes


class OptClangVectorEnv(PhasemillVectorEnv):
    """Many `OptClangEnv`s on one connection."""

    _kind = _OptClangEpisodes
