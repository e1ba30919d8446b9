"""The agent that the row `agents` times. It is a process, which uses the Python package as a user does.

Each command prints one line of JSON when it is done.
"""

import argparse
import json
import select
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

import phasemill


def _timed_steps(run: str, seed: Callable[[int], int]) -> Iterator[float]:
    """The milliseconds of each step of endless random episodes, each of which is seeded by its number."""
    env = phasemill.PhasemillEnv(run=run)
    for episode in range(sys.maxsize):
        env.reset(seed=seed(episode))
        ended = False
        while not ended:
            action = env.np_random.integers(len(env.actions))
            began = time.perf_counter()
            _, _, failed, ended, info = env.step(action)
            yield (time.perf_counter() - began) * 1e3
            if failed:
                sys.exit(f"a step failed: {info['detail']}")


def fresh(run: str, steps: int) -> list[float]:
    return list(islice(_timed_steps(run, lambda episode: episode), steps))


def repeated(run: str, steps: int) -> list[float]:
    """Ten episodes over and over. The engine remembers them after the first round, which is left out."""
    return list(islice(_timed_steps(run, lambda episode: episode % 10), 100, 100 + steps))


def until_told(run: str, first_seed: int) -> list[float]:
    """Prints an empty line when it is under way, and stops when its input ends."""
    steps, times = _timed_steps(run, lambda episode: first_seed + episode), []
    next(steps)
    print(flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        times.append(next(steps))
    return times


def vector(run: str, episodes: int) -> dict[str, float]:
    """The seconds are this process's CPU. Starting Python is given apart, since the peer's is left out."""
    start_up = time.process_time()
    envs = phasemill.PhasemillVectorEnv(256, run=run)
    generator, steps, ended = np.random.default_rng(0), 0, 0
    envs.reset(seed=0)
    while ended < episodes:
        _, _, terminated, truncated, infos = envs.step(generator.integers(len(envs.actions), size=256))
        steps += int(np.count_nonzero(infos["step"]))
        ended += int(np.count_nonzero(terminated | truncated))
    return {"steps": steps, "start_up": start_up, "seconds": time.process_time() - start_up}


def main() -> None:
    commands: dict[str, Callable[[str, int], object]]
    commands = {"fresh": fresh, "repeated": repeated, "until-told": until_told, "vector": vector}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("run")
    parser.add_argument("number", type=int)
    args = parser.parse_args()
    print(json.dumps(commands[args.command](args.run, args.number)))


if __name__ == "__main__":
    main()
