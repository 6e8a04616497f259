"""Between Gymnasium's spaces and whorl's, whose values are flat rows and whose choices count from 0."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Json = dict[str, Any]
Row: TypeAlias = NDArray[Any]
Space: TypeAlias = spaces.Space[Any]


class UnsupportedSpace(Exception):
    pass


def _index_first(name: str) -> float:
    return int(name) if re.fullmatch("0|[1-9][0-9]*", name) and int(name) < 2**32 - 1 else math.inf


def _children(space: spaces.Dict | spaces.Tuple) -> list[tuple[Any, Space]]:
    """In the order of a JavaScript object's keys, where those that look like indices come first."""
    children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    return sorted(children, key=lambda child: _index_first(str(child[0])))


def _bounds(bounds: Row) -> list[float | None] | float | None:
    flat = bounds.astype(np.float64).ravel()
    if flat.size and (flat == flat[0]).all():
        return float(flat[0]) if np.isfinite(flat[0]) else None
    return [bound if math.isfinite(bound) else None for bound in flat.tolist()]


def _describe(space: Space, name: str, supported: str) -> Json:
    if isinstance(space, spaces.Box):
        return {"kind": "box", "shape": space.shape or [1], "low": _bounds(space.low), "high": _bounds(space.high)}
    if isinstance(space, spaces.Discrete):
        return {"kind": "discrete", "n": int(space.n)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "multiDiscrete", "counts": space.nvec.ravel().tolist()}
    raise UnsupportedSpace(f"{name} must be a {supported}; got a {type(space).__name__}")


def describe_observations(space: Space, name: str = "observation_space") -> Json:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        parts = {str(key): describe_observations(part, f"{name}[{key!r}]") for key, part in _children(space)}
        return {"kind": "dict", "spaces": parts}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "box", "shape": space.shape, "low": 0, "high": 1}
    return _describe(space, name, "Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple")


def describe_actions(space: Space) -> Json:
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "multiDiscrete", "counts": [2] * math.prod(space.shape)}
    return _describe(space, "action_space", "Box, Discrete, MultiDiscrete or MultiBinary")


@dataclass(frozen=True)
class _Part:
    keys: tuple[Any, ...]
    size: int
    columns: slice
    lowest: Row | None


class Flattener:
    """Writes observations as rows."""

    def __init__(self, space: Space) -> None:
        self.size = 0
        self._parts: list[_Part] = []
        self._add(space, ())

    def _add(self, space: Space, keys: tuple[Any, ...]) -> None:
        if isinstance(space, (spaces.Dict, spaces.Tuple)):
            for key, part in _children(space):
                self._add(part, (*keys, key))
            return
        size = math.prod(space.shape or ())
        lowest = np.ravel(getattr(space, "start", 0))
        self._parts.append(_Part(keys, size, slice(self.size, self.size + size), lowest if lowest.any() else None))
        self.size += size

    def write(self, observation: object, row: Row) -> None:
        for part in self._parts:
            value: Any = observation
            try:
                for key in part.keys:
                    value = value[key]
                # Without the reshape, NumPy would spread a single number over the row.
                value = np.asarray(value).reshape(part.size)
                row[part.columns] = value if part.lowest is None else value - part.lowest
            except (LookupError, TypeError, ValueError) as error:
                name = "observation" + "".join(f"[{key!r}]" for key in part.keys)
                raise ValueError(f"{name} does not fit its space, of size {part.size}: {error!r}") from None


def action_reader(space: Space) -> Callable[[bytes], Any]:
    """Makes each copy's action of their rows, which are float32 for a Box and int32 otherwise."""
    if isinstance(space, spaces.Discrete):
        start = int(space.start)
        return lambda rows: [start + action for action in memoryview(rows).cast("i")]
    shape, dtype = (-1, *(space.shape or ())), space.dtype
    if not isinstance(space, spaces.Box):
        lowest = getattr(space, "start", 0)
        return lambda rows: (np.frombuffer(rows, np.int32).reshape(shape) + lowest).astype(dtype)
    if dtype == np.float32:
        return lambda rows: np.frombuffer(rows, np.float32).reshape(shape).copy()
    # A bound that was rounded to float32 may lie outside the space.
    low, high = space.low, space.high
    exact = np.float64 if np.issubdtype(space.low.dtype, np.floating) else np.rint
    return lambda rows: np.clip(exact(np.frombuffer(rows, np.float32).reshape(shape)), low, high).astype(dtype)


def mask_width(space: Space) -> int:
    described = describe_actions(space)
    return int(described.get("n") or sum(described.get("counts", ())))


def _flat(mask: object) -> Row:
    """Gymnasium gives a MultiDiscrete space a mask for each dimension, in tuples."""
    if isinstance(mask, (tuple, list)) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(mask)


def flat_mask(mask: object, width: int) -> bytes:
    flat = _flat(mask)
    if flat.size != width:
        raise ValueError(f'info["action_mask"] must have {width} entries; got {flat.size}')
    return (flat != 0).tobytes()
