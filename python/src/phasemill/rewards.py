"""The scale of a reward."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
RelativeTo = Literal["start", "O3", "Oz"] | None


def check(relative_to: RelativeTo) -> None:
    if relative_to is not None and relative_to not in get_args(get_args(RelativeTo)[0]):
        raise ValueError(f"relative_to has to be 'start', 'O3', 'Oz' or None, not {relative_to!r}")


def unit(relative_to: RelativeTo, start: Floats, o3: Floats, oz: Floats) -> Floats:
    """The fall in cost that earns a reward of 1. A baseline that failed is NaN."""
    if relative_to is None:
        return np.ones_like(start)
    whole = np.maximum(start, 1)
    if relative_to == "start":
        return whole
    # A baseline that gains nothing gives no scale, and one that loses would turn the reward's sign.
    gain = start - (o3 if relative_to == "O3" else oz)
    return np.where(gain > 0, gain, whole)
