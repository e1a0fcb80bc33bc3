"""State that follows the cells and can be saved, declared in the body of its class.

A key is part of the format of saved state and recordings, and an attribute's name is not. A new
array needs only its declaration. An array whose meaning or shape changes needs a new key.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from damond_policy.arrays import Ints
from damond_policy.cells import inherit


class _Field(NamedTuple):
    key: str
    default: Any
    fill: float | None = None


def saved[T: (float | np.ndarray | Stateful)](key: str, default: T) -> T:
    """Declare a number, an array of a fixed shape, or a part whose keys go under this one."""
    return cast("T", _Field(key, default))


def per_cell(key: str, fill: float, dtype: DTypeLike, *shape: int) -> np.ndarray:
    """Declare an array with the cells on its last axis. A new cell starts at `fill`."""
    return cast("np.ndarray", _Field(key, np.empty((*shape, 0), dtype), fill))


class Stateful:
    """Each instance begins with a copy of the defaults that its class declares."""

    _fields: ClassVar[dict[str, _Field]] = {}

    def __init_subclass__(cls) -> None:
        own = {name: each for name, each in vars(cls).items() if isinstance(each, _Field)}
        cls._fields = cls._fields | own
        for name in own:
            delattr(cls, name)

    def __init__(self) -> None:
        for name, field in self._fields.items():
            setattr(self, name, deepcopy(field.default))

    def regrid(self, origin: Ints) -> None:
        """Move to a new layout. `origin` has each new cell's index in the old one, or -1."""
        for name, field in self._fields.items():
            if isinstance(value := getattr(self, name), Stateful):
                value.regrid(origin)
            elif field.fill is not None:
                setattr(self, name, inherit(value, origin, field.fill))

    def _places(self, prefix: str = "") -> Iterator[tuple[str, Stateful, str]]:
        """Each full key, with the object and the attribute that hold its value."""
        for name, field in self._fields.items():
            if isinstance(value := getattr(self, name), Stateful):
                yield from value._places(f"{prefix}{field.key}.")
            else:
                yield prefix + field.key, self, name

    def _dump(self) -> dict[str, np.ndarray]:
        return {key: np.array(getattr(owner, name)) for key, owner, name in self._places()}

    def _load(self, arrays: Mapping[str, np.ndarray]) -> None:
        for key, owner, name in self._places():
            setattr(owner, name, arrays[key] if arrays[key].ndim else arrays[key].item())
