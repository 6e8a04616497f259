"""Between Gymnasium's spaces and whorl's, whose values are flat rows and whose choices count from 0."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeGuard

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


def _leaves(space: Space, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Space]]:
    """The spaces that hold no other, in the order of a row, with the keys that lead to each."""
    if not isinstance(space, (spaces.Dict, spaces.Tuple)):
        yield keys, space
        return
    for key, part in _children(space):
        yield from _leaves(part, (*keys, key))


def _size(space: Space) -> int:
    return math.prod(space.shape or ())


def _bounds(bounds: Row) -> list[float | None] | float | None:
    flat = bounds.astype(np.float64).ravel()
    if flat.size and (flat == flat[0]).all():
        return float(flat[0]) if np.isfinite(flat[0]) else None
    return [bound if math.isfinite(bound) else None for bound in flat.tolist()]


def _holds_bytes(space: Space) -> bool:
    return isinstance(space, spaces.MultiBinary) or space.dtype in (np.uint8, np.bool_)


def _has_channels_last(shape: tuple[int, ...], images: str) -> bool:
    """An image is more often square than not, and has fewer channels than rows or columns."""
    if images != "auto":
        return images == "channelsLast"
    first, middle, last = shape
    return first == middle or (middle != last and last <= first)


def _grid(space: Space, images: str) -> Json | None:
    """The grid that has an image's numbers in the order that they come in, if this is an image and there is one."""
    if images == "flat" or not isinstance(space, (spaces.Box, spaces.MultiBinary)):
        return None
    if not 2 <= len(space.shape) <= 4 or _size(space) == 0:
        return None
    # FrameStackObservation adds a fourth dimension, at the front.
    frames, shape = math.prod(space.shape[:-3]), space.shape[-3:]
    if len(shape) == 2:
        (height, width), channels, channels_last = shape, 1, False
    elif _has_channels_last(shape, images):
        (height, width, channels), channels_last = shape, shape[2] > 1
    else:
        (channels, height, width), channels_last = shape, False
    if channels_last and frames > 1:
        return None
    lows, highs = (space.low, space.high) if isinstance(space, spaces.Box) else (np.zeros(1), np.ones(1))
    low, high = _bounds(np.ravel(lows.min())), _bounds(np.ravel(highs.max()))
    # Other numbers are as often a table of features, unless they have channels and one range.
    is_even = len(shape) == 3 and None not in (low, high) and (low, high) == (_bounds(lows), _bounds(highs))
    if images == "auto" and (min(height, width) < 3 or not (_holds_bytes(space) or is_even)):
        return None
    sizes = {"channels": frames * channels, "height": height, "width": width}
    return {"kind": "grid", **sizes, "low": low, "high": high, "channelsLast": channels_last}


def _describe(space: Space, name: str, special: Callable[[Space], Json | None]) -> Json:
    """`special` describes the parts that differ between observations and actions."""
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        parts = {str(key): _describe(part, f"{name}[{key!r}]", special) for key, part in _children(space)}
        return {"kind": "dict", "spaces": parts}
    if described := special(space):
        return described
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "box", "shape": space.shape, "low": 0, "high": 1}
    if isinstance(space, spaces.Box):
        return {"kind": "box", "shape": space.shape or [1], "low": _bounds(space.low), "high": _bounds(space.high)}
    if isinstance(space, spaces.Discrete):
        return {"kind": "discrete", "n": int(space.n)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "multiDiscrete", "counts": space.nvec.ravel().tolist()}
    supported = "Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple"
    raise UnsupportedSpace(f"{name} must be a {supported}; got a {type(space).__name__}")


def _switches(space: Space) -> Json | None:
    return {"kind": "multiDiscrete", "counts": [2] * _size(space)} if isinstance(space, spaces.MultiBinary) else None


def _is_sent_as_bytes(space: Space, images: str) -> bool:
    return _holds_bytes(space) and _grid(space, images) is not None


def describe(observations: Space, actions: Space, images: str) -> Json:
    return {
        "observationSpace": _describe(observations, "observation_space", lambda part: _grid(part, images)),
        "actionSpace": _describe(actions, "action_space", _switches),
        "areBytes": [_is_sent_as_bytes(part, images) for _, part in _leaves(observations)],
    }


@dataclass(frozen=True)
class _Part:
    keys: tuple[Any, ...]
    shape: tuple[int, ...]
    lowest: Row | None
    is_bytes: bool
    rows: list[Row]
    """Its place in each copy's row."""


class Observations:
    """A row of bytes for each copy. An image of bytes is there as it is, and any other part as float32."""

    def __init__(self, space: Space, images: str, count: int) -> None:
        leaves = [(keys, part, _is_sent_as_bytes(part, images)) for keys, part in _leaves(space)]
        ends = np.cumsum([_size(part) * (1 if is_bytes else 4) for _, part, is_bytes in leaves]).tolist()
        self.rows = np.zeros((count, max(ends, default=0)), np.uint8)
        self._parts: list[_Part] = []
        for (keys, part, is_bytes), start, end in zip(leaves, [0, *ends], ends, strict=False):
            shape, lowest = part.shape or (), np.asarray(getattr(part, "start", 0))
            rows = [row[start:end].view(np.uint8 if is_bytes else np.float32).reshape(shape) for row in self.rows]
            self._parts.append(_Part(keys, shape, lowest if lowest.any() else None, is_bytes, rows))

    def write(self, observation: object, copy: int) -> None:
        for part in self._parts:
            value: Any = observation
            row = part.rows[copy]
            try:
                for key in part.keys:
                    value = value[key]
                value = np.asarray(value)
                # Without this, NumPy would spread a single number over the row.
                if value.shape != part.shape:
                    value = value.reshape(part.shape)
                row[...] = value if part.lowest is None else value - part.lowest
                if part.is_bytes and value.dtype.char not in "?B" and (row != value).any():
                    raise ValueError('Its space is of bytes, and it holds another number. images: "flat" allows that')
            except (LookupError, TypeError, ValueError) as error:
                name = "observation" + "".join(f"[{key!r}]" for key in part.keys)
                raise ValueError(f"{name} does not fit its space, of size {row.size}: {error!r}") from None


def _part_reader(space: Space) -> Callable[[Row], Any]:
    """Makes each copy's value of a space, of an array with a row for each."""
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        end, readers = 0, {}
        for key, part in _children(space):
            start, end = end, end + sum(_size(leaf) for _, leaf in _leaves(part))
            readers[key] = (_part_reader(part), slice(start, end))
        keys = list(space.spaces) if isinstance(space, spaces.Dict) else range(len(space.spaces))
        ordered = [readers[key] for key in keys]

        def read(rows: Row) -> list[object]:
            copies = zip(*(reader(rows[:, columns]) for reader, columns in ordered), strict=True)
            if isinstance(space, spaces.Tuple):
                return list(copies)
            return [dict(zip(keys, values, strict=True)) for values in copies]

        return read
    if isinstance(space, spaces.Discrete):
        first = int(space.start)
        return lambda rows: [first + int(action) for action in rows.ravel().tolist()]
    shape, dtype = (-1, *(space.shape or ())), space.dtype
    if not isinstance(space, spaces.Box):
        lowest = getattr(space, "start", 0)
        return lambda rows: (rows.astype(np.int32).reshape(shape) + lowest).astype(dtype)
    if dtype == np.float32:
        return lambda rows: rows.reshape(shape).copy()
    # A bound that was rounded to float32 may lie outside the space.
    low, high = space.low, space.high
    exact = np.float64 if np.issubdtype(space.low.dtype, np.floating) else np.rint
    return lambda rows: np.clip(exact(rows.reshape(shape)), low, high).astype(dtype)


def action_reader(space: Space, count: int) -> Callable[[bytes], Any]:
    """Makes each copy's action of their rows, which are float32 for a Box, a Dict or a Tuple, and int32 otherwise."""
    dtype = np.float32 if isinstance(space, (spaces.Box, spaces.Dict, spaces.Tuple)) else np.int32
    read = _part_reader(space)
    return lambda rows: read(np.frombuffer(rows, dtype).reshape(count, -1))


def mask_width(space: Space) -> int:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        return sum(mask_width(part) for _, part in _children(space))
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    return 2 * _size(space) if isinstance(space, spaces.MultiBinary) else 0


def _is_nested(mask: object) -> TypeGuard[Sequence[object]]:
    return isinstance(mask, (tuple, list)) and len(mask) > 0 and not np.isscalar(mask[0])


def _flat(mask: object) -> Row:
    """Gymnasium gives a MultiDiscrete space a mask for each dimension, in tuples."""
    return np.concatenate([_flat(part) for part in mask]) if _is_nested(mask) else np.ravel(np.asarray(mask))


def mask_reader(space: Space, name: str = 'info["action_mask"]') -> Callable[[object], bytes]:
    """A Dict's or a Tuple's mask may be by key, as for `sample`. A part that is missing or None allows everything."""
    width = mask_width(space)
    children = _children(space) if isinstance(space, (spaces.Dict, spaces.Tuple)) else []
    parts = {key: mask_reader(part, f"{name}[{key!r}]") for key, part in children}

    def read(mask: object) -> bytes:
        if mask is None or width == 0:
            return b"\1" * width
        if isinstance(space, spaces.Tuple) and _is_nested(mask) and len(mask) == len(parts):
            mask = dict(enumerate(mask))
        if parts and isinstance(mask, Mapping):
            if not mask.keys() <= parts.keys():
                raise ValueError(f"{name} must have only the keys {list(parts)}; got {list(mask)}")
            return b"".join(read_part(mask.get(key)) for key, read_part in parts.items())
        flat = _flat(mask)
        if flat.size != width:
            raise ValueError(f"{name} must have {width} entries; got {flat.size}")
        return flat.astype(np.bool_).tobytes()

    return read
