"""Joining pandas pieces whose columns differ. `pd.concat` alone would round 2**53 + 1 beside a float."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from refpass.errors import LossyValue
from refpass.values import scalars
from refpass.values.arrow import conflict
from refpass.values.pandas import dtypes
from refpass.values.pandas.frames import assemble


def join(pieces: list[Any], kind: str) -> Any:
    first = pieces[0]
    if kind == "pandas.Series":
        array = _join_column(first.name, pieces)
        joined = pd.Series(array, dtype=array.dtype, name=first.name)
    else:
        joined = _join_frames(pieces)
    joined.index = _join_index([piece.index for piece in pieces if len(piece)] or [first.index])
    joined.attrs = first.attrs
    return joined


def _join_frames(frames: list[Any]) -> Any:
    labels = next((frame.columns for frame in frames if frame.shape[1]), frames[0].columns)
    if all(frame.columns.equals(labels) for frame in frames):
        if all(list(frame.dtypes) == list(frames[0].dtypes) for frame in frames) and not any(
            map(_is_delicate, frames[0].dtypes)
        ):
            return pd.concat([_bare(frame) for frame in frames], ignore_index=True)
        by_label = [[frame.iloc[:, n] for frame in frames] for n in range(len(labels))]
    elif all(frame.columns.is_unique for frame in frames):
        labels = labels.append([frame.columns for frame in frames if frame.shape[1]]).unique()
        by_label = [[_column(frame, label) for frame in frames] for label in labels]
    else:
        raise LossyValue("pieces with repeated column labels differ in their columns. Give each column its own label.")
    joined = assemble(list(map(_join_column, labels, by_label)), sum(map(len, frames)))
    joined.columns = labels
    return joined


def _is_delicate(dtype: Any) -> bool:
    """Concatenating frames rewrites the gaps of an object column that is all gaps in one of them."""
    return bool(dtype == np.dtype(object))


def _bare(frame: Any) -> Any:
    """`pd.concat` compares attrs, which fails for arrays."""
    bare = frame.copy(deep=False)
    bare.attrs = {}
    return bare


def _column(frame: Any, label: Any) -> Any:
    return frame[label] if label in frame.columns else pd.Series([None] * len(frame), dtype=object)


def _join_index(indexes: list[Any]) -> Any:
    """Pieces that are each numbered from zero are numbered afresh. Any other labels are data."""
    first = indexes[0]
    if all(isinstance(i, pd.RangeIndex) and (i.start, i.step, i.name) == (0, 1, None) for i in indexes):
        return pd.RangeIndex(sum(map(len, indexes)))
    if any(index.nlevels != first.nlevels for index in indexes):
        return first.append(indexes[1:])
    by_level = [[index.get_level_values(n) for index in indexes] for n in range(first.nlevels)]
    if all(piece.dtype == pieces[0].dtype for pieces in by_level for piece in pieces):
        return first.append(indexes[1:]) if indexes[1:] else first
    arrays = [_join_column("the index", [pd.Series(p.array, dtype=p.dtype) for p in pieces]) for pieces in by_level]
    levels = [pd.Index(a, a.dtype, name=name, tupleize_cols=False) for a, name in zip(arrays, first.names, strict=True)]
    return pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]


def _join_column(label: Any, pieces: list[Any]) -> Any:
    if all(piece.dtype == pieces[0].dtype for piece in pieces):
        return _concat(pieces)
    telling = [piece for piece in pieces if piece.notna().any()] or [next((p for p in pieces if len(p)), pieces[0])]
    dtype = _common_dtype(label, telling)
    if isinstance(dtype, np.dtype) and dtype.kind in "biu" and any(piece.isna().any() for piece in pieces):
        dtype = dtypes.masked(dtype)
    try:
        return _concat([_as(piece, dtype) for piece in pieces if len(piece)] or telling)
    except (ArithmeticError, TypeError, ValueError):
        raise conflict(label, list(dict.fromkeys(piece.dtype for piece in telling))) from None


def _concat(pieces: list[Any]) -> Any:
    if isinstance(pieces[0].dtype, np.dtype):
        return np.concatenate([piece.to_numpy() for piece in pieces])
    return pd.concat([pd.Series(piece.array, copy=False) for piece in pieces], ignore_index=True).array


def _common_dtype(label: Any, pieces: list[Any]) -> Any:
    found = list(dict.fromkeys(piece.dtype for piece in pieces))
    if len(found) == 1:
        return found[0]
    if all(isinstance(d, pd.CategoricalDtype) and not d.ordered for d in found):
        if len({d.categories.dtype for d in found}) == 1:
            return union_categoricals([pd.Categorical([], dtype=d) for d in found]).dtype
    elif {d.kind for d in found} <= set("iuf") or {d.kind for d in found} in ({"b"}, {"M"}, {"m"}):
        samples = {piece.dtype: piece.dropna().iloc[:1] for piece in pieces}
        return pd.concat(list(samples.values()), ignore_index=True).dtype
    return np.dtype(object)


def _as(piece: Any, dtype: Any) -> Any:
    if piece.dtype == dtype:
        return piece
    if dtype == np.dtype(object):
        return pd.Series(scalars.object_array(piece.tolist()), dtype=object)
    if piece.isna().all():
        return pd.Series([None] * len(piece), dtype=dtype)
    cast = piece.astype(dtype)
    if piece.dtype.kind in "iu" and cast.dropna().tolist() != piece.dropna().tolist():
        raise ValueError("an integer was rounded")
    return cast
