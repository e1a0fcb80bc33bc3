"""A base for what is kept for each cell of a live target."""

from typing import Self

import numpy as np

from damond_policy.arrays import Bools, Ints


class CellArrays:
    """Each of its arrays has a row for each cell, and a row of zeros means nothing is known."""

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}

    def copy_rows(self, rows: Bools, old: Self, old_rows: Ints) -> None:
        for name, array in self._arrays().items():
            array[rows] = getattr(old, name)[old_rows]

    def forget(self, rows: slice | Ints) -> None:
        for array in self._arrays().values():
            array[rows] = 0
