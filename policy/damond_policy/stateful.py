"""What the engine's parts have in common: state that follows the cells and can be saved."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from damond_policy.arrays import Ints
from damond_policy.cells import inherit


class Stateful:
    """An object whose public arrays, numbers and `Stateful` attributes are all of its state."""

    def __init__(self) -> None:
        self._fills: dict[str, float] = {}

    def per_cell(self, name: str, fill: float, dtype: DTypeLike, *shape: int) -> np.ndarray:
        """Declare attribute `name` as an array with cells on its last axis, new ones at `fill`."""
        self._fills[name] = fill
        return np.empty((*shape, 0), dtype)

    def regrid(self, origin: Ints) -> None:
        """Move this object's own per-cell arrays to a new layout; see `Cells.origins`."""
        for name, fill in self._fills.items():
            setattr(self, name, inherit(getattr(self, name), origin, fill))

    def _fields(self, prefix: str = "") -> Iterator[tuple[str, Stateful, str]]:
        for name, value in vars(self).items():
            if isinstance(value, Stateful):
                yield from value._fields(f"{prefix}{name}.")
            elif isinstance(value, np.ndarray | np.number | float | int):
                yield prefix + name, self, name

    def state(self) -> dict[str, np.ndarray]:
        """A copy of everything learned so far."""
        return {key: np.array(getattr(owner, name)) for key, owner, name in self._fields()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state()` returned."""
        for key, owner, name in self._fields():
            value = np.array(state[key])
            setattr(owner, name, value if value.ndim else value.item())
