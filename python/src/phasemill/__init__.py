"""Gymnasium environments for LLVM pass ordering. This registers `Phasemill-v0` and `OptClang-v0`."""

import gymnasium

from .env import PhasemillEnv
from .errors import PhasemillError, RunClosedError, UnavailableError
from .optclang import OptClangEnv, OptClangVectorEnv
from .runs import create_run
from .scoring import Score, evaluate
from .shaping import ShapedReward
from .vector import PhasemillVectorEnv

__all__ = [
    "OptClangEnv",
    "OptClangVectorEnv",
    "PhasemillEnv",
    "PhasemillError",
    "PhasemillVectorEnv",
    "RunClosedError",
    "Score",
    "ShapedReward",
    "UnavailableError",
    "create_run",
    "evaluate",
]

gymnasium.register(
    "Phasemill-v0", "phasemill:PhasemillEnv", vector_entry_point="phasemill:PhasemillVectorEnv"
)
gymnasium.register("OptClang-v0", "phasemill:OptClangEnv", vector_entry_point="phasemill:OptClangVectorEnv")
