"""NumPy's dtypes as plain data, and arrays that NumPy's own constructors would get wrong."""

from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from refpass.errors import LossyValue

Array = NDArray[Any]


def describe(dtype: np.dtype[Any]) -> object:
    if dtype.hasobject and dtype.kind != "O":
        raise LossyValue(f"an array of {dtype} has no portable form. Convert it with .astype(object).")
    return npy.dtype_to_descr(dtype)


def rebuild(description: Any) -> np.dtype[Any]:
    return npy.descr_to_dtype(description)


def object_array(cells: list[Any]) -> Array:
    """A one-dimensional array of these cells. `numpy.array` would unpack cells that are sequences."""
    return np.fromiter(cells, object, len(cells))
