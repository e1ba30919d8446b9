"""Trains Stable-Baselines3's PPO to shrink programs, and tries it on programs that it has not seen.

    pip install ./python stable-baselines3
    python python/examples/ppo.py

It learns from `ir-count` on two thirds of the bundled programs. The table gives each cost on the other
third, as a share of the unoptimised program's, by the geometric mean.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

import phasemill

LENGTH = 9
TOTAL_INSTRUCTIONS = 51
"""Its place in `autophase`."""
COSTS = ["ir-count", "text-size", "est-cycles"]
RANDOM_EPISODES = 20

Plans = Mapping[str, Sequence[Sequence[int]]]
"""Sequences of actions for each program."""


class Batch(VecEnv):  # type: ignore[misc, unused-ignore]
    """A vector environment in Stable-Baselines3's form. The policy sees the mix of instructions, which does
    not depend on the program's size, the actions that it has used, and the step."""

    def __init__(self, run: str, programs: Sequence[str], count: int, seed: int) -> None:
        self.envs = phasemill.PhasemillVectorEnv(
            count, run=run, programs=programs, autoreset_mode=AutoresetMode.SAME_STEP
        )
        self._used = np.zeros((count, len(self.envs.actions)))
        width = self._features(*self.envs.reset(seed=seed)).shape[1]
        super().__init__(count, spaces.Box(0, np.inf, (width,)), self.envs.single_action_space)

    def _features(self, autophase: NDArray[np.int64], infos: dict[str, Any]) -> NDArray[np.float32]:
        self._used[infos["step"] == 0] = 0
        mix = np.sqrt(autophase / autophase[:, [TOTAL_INSTRUCTIONS]])
        return np.hstack([mix, self._used, np.eye(LENGTH)[infos["step"]]]).astype(np.float32)

    def reset(self, programs: Sequence[str] | None = None) -> NDArray[np.float32]:
        return self._features(*self.envs.reset(options={"program": programs}))

    def step_async(self, actions: NDArray[np.int64]) -> None:
        self.envs.send(actions)
        self._used[np.arange(len(actions)), actions] = 1

    def step_wait(self) -> tuple[Any, Any, Any, list[dict[str, Any]]]:
        autophase, rewards, terminated, truncated, infos = self.envs.receive()
        # The policy sees the step, so for it the last one is an end, with no value beyond it.
        return self._features(autophase, infos), 10 * rewards, terminated | truncated, [{} for _ in rewards]

    def close(self) -> None:
        self.envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs, attr_name)] * self.envs.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.envs.num_envs

    def set_attr(self, *arguments: Any, **keywords: Any) -> None:
        raise TypeError("the environments are not separate objects")

    env_method = set_attr


def play(model: Any, run: str, programs: Sequence[str]) -> Plans:
    """One episode on each program, with the policy's likeliest action at each step."""
    batch = Batch(run, programs, len(programs), seed=0)
    features, steps = batch.reset(programs), []
    for _ in range(LENGTH):
        steps.append(model.predict(features, deterministic=True)[0])
        features, *_ = batch.step(steps[-1])
    return {
        program: [actions] for program, actions in zip(programs, np.transpose(steps).tolist(), strict=True)
    }


def best_fixed_sequence(run: str, programs: Sequence[str], actions: int) -> list[int]:
    """Built greedily, and then improved by the best replacement at each place in turn."""

    def best(candidates: Sequence[list[int]]) -> list[int]:
        sequences = [candidate for candidate in candidates for _ in programs]
        scores = phasemill.evaluate(list(programs) * len(candidates), sequences, run=run)
        totals = np.reshape([score.reward for score in scores], (len(candidates), -1)).sum(axis=1)
        return candidates[int(totals.argmax())]

    sequence: list[int] = []
    for place in [*range(LENGTH)] * 2:
        sequence = best([[*sequence[:place], action, *sequence[place + 1 :]] for action in range(actions)])
    return sequence


def report(policies: Mapping[str, Plans], programs: Sequence[str]) -> None:
    table: dict[str, list[float]] = {name: [] for name in [*policies, "-O3", "-Oz"]}
    for cost in COSTS:
        shares: dict[str, list[float]] = {name: [] for name in table}
        for program in programs:
            for name, plans in policies.items():
                scores = phasemill.evaluate(
                    f"builtin/{program}", plans[program], reward=cost, failure_reward=0
                )
                # A sequence that fails leaves the program as it was.
                shares[name].append(fmean(1 - score.reward for score in scores))
                if failures := [score.status for score in scores if score.status != "ok"]:
                    print(f"{name}, {program}, {cost}: {', '.join(failures)}")
            start, o3, oz = scores[0].start_cost, scores[0].o3_cost, scores[0].oz_cost
            assert start and o3 and oz
            shares["-O3"].append(o3 / start)
            shares["-Oz"].append(oz / start)
        for name, each in shares.items():
            table[name].append(geometric_mean(each))
    print(f"\n{'':20}", *(f"{cost:>10}" for cost in COSTS))
    for name, figures in table.items():
        print(f"{name:20}", *(f"{figure:10.3f}" for figure in figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    # The cores are for the engines.
    torch.set_num_threads(1)

    env = phasemill.PhasemillEnv(programs="builtin", reward="ir-count", length=LENGTH)
    unseen = env.programs[2::3]
    training = [program for program in env.programs if program not in unseen]

    began = time.monotonic()
    batch = Batch(env.run, training, 128, args.seed)
    model = PPO(
        "MlpPolicy",
        batch,
        n_steps=2 * LENGTH,
        batch_size=256,
        learning_rate=1e-3,
        gamma=1,
        ent_coef=0.005,
        seed=args.seed,
        device="cpu",
    ).learn(args.steps)
    print(f"{model.num_timesteps:,} steps on {len(training)} programs took {time.monotonic() - began:.0f} s")

    learnt = play(model, env.run, unseen)
    fixed = best_fixed_sequence(env.run, training, len(env.actions))
    for name, (sequence,) in {**learnt, "best fixed sequence": [fixed]}.items():
        print(f"{name:20}", ",".join(env.actions[action] for action in sequence))
    random = np.random.default_rng(args.seed).integers(
        len(env.actions), size=(len(unseen), RANDOM_EPISODES, LENGTH)
    )
    policies: dict[str, Plans] = {
        "random": dict(zip(unseen, random.tolist(), strict=True)),
        "PPO": learnt,
        "best fixed sequence": dict.fromkeys(unseen, (fixed,)),
    }
    report(policies, unseen)


if __name__ == "__main__":
    main()
