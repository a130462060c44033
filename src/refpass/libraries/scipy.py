"""A SciPy sparse array or matrix, as the arrays that it is made of."""

from typing import Any

from scipy import sparse

from refpass.errors import LossyValue

_ARRAYS = {**dict.fromkeys(["csr", "csc", "bsr"], ("data", "indices", "indptr")), "dia": ("data", "offsets")}
_CLASSES = [f"{layout}_{family}" for layout in (*_ARRAYS, "coo", "dok", "lil") for family in ("array", "matrix")]


def dump(matrix: Any) -> dict[str, Any]:
    if type(matrix).__name__ not in _CLASSES:
        raise LossyValue(f"a {type(matrix).__name__} is not one of SciPy's own classes. Convert it with .tocsr().")
    if matrix.format in _ARRAYS:
        arrays = [getattr(matrix, name) for name in _ARRAYS[matrix.format]]
    else:
        entries = matrix.tocoo()
        arrays = [entries.data, *(getattr(entries, "coords", None) or (entries.row, entries.col))]
    return {"class": type(matrix).__name__, "shape": list(map(int, matrix.shape)), "arrays": arrays}


def load(parts: dict[str, Any]) -> Any:
    cls = {name: getattr(sparse, name) for name in _CLASSES}[parts["class"]]
    layout, shape, (data, *indexes) = parts["class"][:3], tuple(parts["shape"]), parts["arrays"]
    if layout not in _ARRAYS:
        return cls(sparse.coo_array((data, tuple(indexes)), shape=shape))
    matrix = cls((data, *indexes), shape=shape)
    for name, array in zip(_ARRAYS[layout][1:], indexes, strict=True):  # the constructor may narrow their dtype
        setattr(matrix, name, array[: len(getattr(matrix, name))])
    return matrix
