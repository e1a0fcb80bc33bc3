"""Scoring through LightGBM's C API.

Its Python package would bring SciPy, and scikit-learn where that is installed, into the daemon.
"""

import ctypes
import weakref
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_void_p
from functools import cache
from importlib.metadata import distribution
from typing import Any, Self

import numpy as np

from damond_policy.arrays import Floats

# From c_api.h.
_DATA_TYPES = {np.dtype(np.float32): 0, np.dtype(np.float64): 1}
_RAW_SCORE, _CONTRIBUTIONS = 1, 3
_ROW_MAJOR, _FIRST_TREE, _ALL_TREES = 1, 0, -1


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(distribution("lightgbm").locate_file("lightgbm/lib/lib_lightgbm.so")))
    library.LGBM_GetLastError.restype = c_char_p
    types: list[Any] = [c_void_p, c_void_p, *[c_int] * 7, c_char_p, POINTER(c_int64), c_void_p]
    library.LGBM_BoosterPredictForMat.argtypes = types
    return library


def _check(status: int) -> None:
    if status:
        raise ValueError(_library().LGBM_GetLastError().decode(errors="replace"))


class Trees:
    """A model with one output. Raises `ValueError` for any other text, and for unfit rows."""

    def __init__(self, text: str) -> None:
        self._text, self._handle, library, count = text, c_void_p(), _library(), c_int()
        _check(
            library.LGBM_BoosterLoadModelFromString(
                text.encode(), byref(count), byref(self._handle)
            )
        )
        # At exit, another thread may still be scoring.
        weakref.finalize(self, library.LGBM_BoosterFree, self._handle).atexit = False
        # A file can set these apart, and LightGBM spaces its results by either.
        for outputs in (
            library.LGBM_BoosterNumModelPerIteration,
            library.LGBM_BoosterGetNumClasses,
        ):
            _check(outputs(self._handle, byref(count)))
            if count.value != 1:
                raise ValueError(f"it has {count.value} outputs")

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._text,)

    def margins(self, rows: Floats) -> Floats:
        return self._predict(rows, _RAW_SCORE, np.empty(len(rows)))

    def contributions(self, rows: Floats) -> Floats:
        """A column for each of the rows', and then the bias."""
        return self._predict(rows, _CONTRIBUTIONS, np.empty((len(rows), rows.shape[1] + 1)))

    def _predict(self, rows: Floats, kind: int, out: Floats) -> Floats:
        """LightGBM refuses rows with another number of columns, so `out` is large enough."""
        rows = np.ascontiguousarray(rows, rows.dtype if rows.dtype in _DATA_TYPES else float)
        table = rows.ctypes.data, _DATA_TYPES[rows.dtype], *rows.shape, _ROW_MAJOR
        asked = kind, _FIRST_TREE, _ALL_TREES, b"num_threads=1"
        predict = _library().LGBM_BoosterPredictForMat
        _check(predict(self._handle, *table, *asked, c_int64(), out.ctypes.data))
        return out
