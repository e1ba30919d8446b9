"""A list of named times."""

import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


class Times(dict[str, tuple[str, float]]):
    """By what was timed: the kind of input that it grows with, and wall-clock milliseconds."""

    def take(self, what: str, kind: str, work: Callable[[], Result]) -> Result:
        began = time.perf_counter()
        result = work()
        self[what] = kind, (time.perf_counter() - began) * 1e3
        return result
