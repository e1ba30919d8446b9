"""gym-OptClang's reward for each function. docs/python.md gives the formula, and its flaw."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any, SupportsFloat

import gymnasium


def function_rewards(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, float]:
    """From the `info`s before and after a successful step, a reward for each function that ran before it."""
    old_cost, new_cost = old["TotalCyclesStat"], new["TotalCyclesStat"]
    old_shares, new_shares = old["FunctionUsageDict"], new["FunctionUsageDict"]
    fall = old_cost - new_cost
    significance = abs(fall) / (2 * old["Deviation"])
    significance *= 0.1 if significance < 0.5 else 0.5 if significance < 1 else 1

    def reward(function: str) -> float:
        if function in old_shares and function in new_shares:
            before, after = old_cost * old_shares[function], new_cost * new_shares[function]
            return float(200 * significance * (before - after) / before)
        return float(20 * significance * fall / old_cost)

    return {function: reward(function) for function in old["Features"]}


class ShapedReward(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Adds `info["FunctionRewards"]` to `OptClang-v0`, and makes their mean the reward."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        gymnasium.Wrapper.__init__(self, env)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        # Asking, where remembering would do, lets this wrap a fork in the middle of its episode.
        _, old = self.env.get_wrapper_attr("observe")()
        observation, reward, terminated, truncated, info = self.env.step(action)
        each = dict.fromkeys(old["Features"], float(reward)) if terminated else function_rewards(old, info)
        return observation, fmean(each.values()), terminated, truncated, {**info, "FunctionRewards": each}
