"""Each observation: how it is selected and decoded, and its latest value for every slot of a batch."""

import string
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from .client import Client
from .runs import Run

Slots = NDArray[np.intp]

COSTS = ("ir-count", "text-size", "executed", "est-cycles", "runtime")
NAMES = (
    *COSTS,
    "autophase",
    "instcount",
    "profile",
    "function-profile",
    "function-cycles",
    "probe",
    "ir",
    "guards",
)
_LARGEST = np.iinfo(np.int64).max - 1


def _counts(width: int) -> spaces.Box:
    return spaces.Box(0, _LARGEST, (width,), np.int64)


class _Text(spaces.Text):
    """ASCII of any length that Postgres can hold. Samples are short."""

    def __init__(self) -> None:
        super().__init__(1 << 30, min_length=0, charset=string.printable)

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return super().sample((32, None) if mask is None and probability is None else mask, probability)


class Observed(ABC):
    space: spaces.Space[Any]
    expression: str
    """Over the columns of `agent.results`."""

    @abstractmethod
    def store(self, slots: Slots, values: Sequence[Any]) -> None: ...

    @abstractmethod
    def batch(self, slots: Slots) -> Any:
        """Copies, arranged as Gymnasium batches the space."""


class _Numbers(Observed):
    def __init__(self, count: int, space: spaces.Box, expression: str) -> None:
        self.space, self.expression = space, expression
        self._values = np.zeros((count, *space.shape), np.int64)

    def batch(self, slots: Slots) -> NDArray[np.int64]:
        return self._values[slots]


class _Pair(_Numbers):
    def store(self, slots: Slots, values: Sequence[list[int]]) -> None:
        self._values[slots] = values


class _Cost(_Numbers):
    def store(self, slots: Slots, values: Sequence[int]) -> None:
        self._values[slots, 0] = values


class _Vector(_Numbers):
    """It arrives in Postgres's binary form of an array, which numpy reads in place."""

    def __init__(self, count: int, name: str, width: int) -> None:
        super().__init__(count, _counts(width), f"array_send({name})")
        self._layout = np.dtype([("header", "V20"), ("items", [("size", ">i4"), ("value", ">i8")], width)])

    def store(self, slots: Slots, values: Sequence[bytes]) -> None:
        self._values[slots] = np.frombuffer(b"".join(values), self._layout)["items"]["value"]


def _spread(sparse: Mapping[str, int], places: Mapping[str, int], dense: NDArray[np.int64]) -> None:
    dense[list(map(places.__getitem__, sparse))] = list(sparse.values())


class _Profile(_Numbers):
    def __init__(self, count: int, places: Mapping[str, int]) -> None:
        super().__init__(count, _counts(len(places)), "profile")
        self._places = places

    def store(self, slots: Slots, values: Sequence[Mapping[str, int]]) -> None:
        self._values[slots] = 0
        for slot, counters in zip(slots, values, strict=True):
            _spread(counters, self._places, self._values[slot])


class Probe(_Numbers):
    """For each action, the change that it would make in `ir-count`."""

    def __init__(self, count: int, actions: Sequence[str]) -> None:
        super().__init__(count, spaces.Box(-_LARGEST, _LARGEST, (len(actions),), np.int64), "probe")
        self._places = {action: place for place, action in enumerate(actions)}
        self.masks = np.ones((count, len(actions)), np.int8)

    def store(self, slots: Slots, values: Sequence[Mapping[str, int | None]]) -> None:
        self._values[slots] = self.masks[slots] = 0
        for slot, probe in zip(slots, values, strict=True):
            useful = {name: by for name, by in probe.items() if by is not None and name in self._places}
            _spread(useful, self._places, self._values[slot])
            # A policy needs something to pick, so where nothing is useful it may pick what does no harm.
            allowed = useful or [name for name in self._places if name not in probe] or self._places
            self.masks[slot, [self._places[name] for name in allowed]] = 1


class Plain(Observed):
    """A column that is kept as it arrives."""

    def __init__(self, count: int, space: spaces.Space[Any], expression: str) -> None:
        self.space, self.expression = space, expression
        self._values = np.full(count, None, object)

    def store(self, slots: Slots, values: Sequence[Any]) -> None:
        for slot, value in zip(slots, values, strict=True):
            self._values[slot] = value

    def batch(self, slots: Slots) -> tuple[Any, ...]:
        return tuple(self._values[slots])


class _FunctionProfile(Plain):
    """Pairs of a name and a profile, in order of name."""

    def __init__(self, count: int, places: Mapping[str, int]) -> None:
        super().__init__(
            count, spaces.Sequence(spaces.Tuple([_Text(), _counts(len(places))])), "function_profile"
        )
        self._places = places

    def batch(self, slots: Slots) -> tuple[Any, ...]:
        return tuple(self._dense(functions or {}) for functions in super().batch(slots))

    def _dense(self, functions: Mapping[str, Mapping[str, int]]) -> tuple[tuple[str, NDArray[np.int64]], ...]:
        pairs = tuple(
            zip(sorted(functions), np.zeros((len(functions), len(self._places)), np.int64), strict=True)
        )
        for name, dense in pairs:
            _spread(functions[name], self._places, dense)
        return pairs


class _FunctionCycles(Plain):
    """Pairs of a name and a cost, in order of name."""

    def __init__(self, count: int) -> None:
        super().__init__(count, spaces.Sequence(spaces.Tuple([_Text(), _counts(1)])), "function_cycles")

    def batch(self, slots: Slots) -> tuple[Any, ...]:
        return tuple(
            tuple((name, np.array([cycles], np.int64)) for name, cycles in sorted((functions or {}).items()))
            for functions in super().batch(slots)
        )


def _feature_names(client: Client, observation: str) -> list[str]:
    query = "SELECT name FROM features WHERE observation = %(observation)s ORDER BY index"
    return [name for (name,) in client.rows(query, observation=observation)]


def observed(name: str, count: int, client: Client, run: Run) -> Observed:
    match name:
        case "autophase" | "instcount":
            return _Vector(count, name, len(_feature_names(client, name)))
        case "profile" | "function-profile":
            places = {counter: place for place, counter in enumerate(_feature_names(client, "profile"))}
            return (_Profile if name == "profile" else _FunctionProfile)(count, places)
        case "function-cycles":
            return _FunctionCycles(count)
        case "probe":
            return Probe(count, run.actions)
        case "guards":
            return _Pair(count, _counts(2), "ARRAY[guards, guards_failed]")
        case "ir":
            return Plain(count, _Text(), "ir")
        case _:
            return _Cost(count, _counts(1), name.replace("-", "_"))
