"""Joining pandas pieces whose columns differ. `pd.concat` alone would round 2**53 + 1 beside a float."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from refpass.errors import LossyValue, brief
from refpass.values.dtypes import pandas as dtypes
from refpass.values.dtypes.numpy import object_array
from refpass.values.kinds.pandas import axes
from refpass.values.kinds.pandas.columns import Values
from refpass.values.kinds.pandas.frames import Data, assemble
from refpass.values.kinds.protocol import join_conflict


def join(pieces: list[Data]) -> Data:
    first = pieces[0]
    if isinstance(first, pd.Series):
        array = _join_column(first.name, pieces)
        joined = pd.Series(array, dtype=array.dtype, name=first.name if _have_one_name(pieces) else None)
    else:
        joined = _join_frames(_without_placeholders_for_the_index(pieces))
    joined.index = _join_index([piece.index for piece in pieces if len(piece)] or [first.index])
    joined.attrs = first.attrs
    return joined


def _have_one_name(pieces: list[pd.Series]) -> bool:
    return all(piece.name is pieces[0].name or piece.name == pieces[0].name for piece in pieces)


def _without_placeholders_for_the_index(frames: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """`pd.DataFrame(columns=[...])` stands for no rows, and may name as a column what the others have as an index."""
    names = {name for each in frames if len(each) for name in each.index.names if name is not None and name not in each}
    return [each if len(each) or not names else each.loc[:, [n not in names for n in each.columns]] for each in frames]


def _join_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    labels = next((frame.columns for frame in frames if frame.shape[1]), frames[0].columns)
    if all(frame.columns.equals(labels) for frame in frames):
        first_dtypes = list(frames[0].dtypes)
        have_same_dtypes = all(list(frame.dtypes) == first_dtypes for frame in frames)
        if have_same_dtypes and not any(map(_holds_objects, first_dtypes)):
            return pd.concat([_without_attrs(frame) for frame in frames], ignore_index=True)
        by_label = [[frame.iloc[:, n] for frame in frames] for n in range(len(labels))]
    elif all(frame.columns.is_unique for frame in frames):
        labels = labels.append([frame.columns for frame in frames if frame.shape[1]]).unique()
        by_label = [[_column(frame, label) for frame in frames] for label in labels]
    else:
        raise LossyValue("pieces with repeated column labels differ in their columns. Give each column its own label.")
    joined = assemble(list(map(_join_column, labels, by_label)), sum(map(len, frames)))
    joined.columns = labels
    return joined


def _holds_objects(dtype: dtypes.Dtype) -> bool:
    """Concatenating frames rewrites the missing values of an object column that is all missing in one of them."""
    return bool(dtype == np.dtype(object))


def _without_attrs(frame: pd.DataFrame) -> pd.DataFrame:
    """`pd.concat` compares attrs, which fails for arrays."""
    bare = frame.copy(deep=False)
    bare.attrs = {}
    return bare


def _column(frame: pd.DataFrame, label: Hashable) -> pd.Series:
    return frame[label] if label in frame.columns else pd.Series([None] * len(frame), dtype=object)


def _join_index(indexes: list[pd.Index]) -> pd.Index:
    """Pieces that are each numbered from zero are numbered afresh. Any other labels are data."""
    first = indexes[0]
    if all(isinstance(i, pd.RangeIndex) and (i.start, i.step, i.name) == (0, 1, None) for i in indexes):
        return pd.RangeIndex(sum(map(len, indexes)))
    if len(indexes) == 1:
        return first
    indexes = [_with_levels_of(first, index) for index in indexes]
    if not isinstance(first, pd.MultiIndex) and all(index.dtype == first.dtype for index in indexes):
        return first.append(indexes[1:])  # this keeps a range or a frequency that goes on unbroken
    levels = []
    for pieces in zip(*map(axes.levels, indexes), strict=True):
        array = _join_column("the index", [pd.Series(piece.array, dtype=piece.dtype) for piece in pieces])
        levels.append(pd.Index(array, array.dtype, tupleize_cols=False))
    return axes.rebuild(levels, axes.describe_joined(indexes), unbroken=False)


def _with_levels_of(first: pd.Index, index: pd.Index) -> pd.Index:
    """The index with its levels in the order of the first piece's."""
    names, wanted = list(index.names), list(first.names)
    if names == wanted:
        return index
    if len(set(names)) == len(names) == len(wanted) and set(names) == set(wanted):
        return index.reorder_levels([names.index(name) for name in wanted])
    raise LossyValue(
        f"one piece is indexed by {brief(wanted)} and another by {brief(names)}, and joining them would mix those. "
        "Give every piece the same index, or call .reset_index() on each."
    )


def _join_column(label: Hashable, pieces: list[pd.Series]) -> Values:
    if all(piece.dtype == pieces[0].dtype for piece in pieces):
        return _concat(pieces)
    with_values = [piece for piece in pieces if piece.notna().any()] or [next((p for p in pieces if len(p)), pieces[0])]
    dtype = _common_dtype(with_values)
    if isinstance(dtype, np.dtype) and dtype.kind in "biu" and any(piece.isna().any() for piece in pieces):
        dtype = dtypes.masked(dtype)
    try:
        return _concat([_cast_exactly(piece, dtype) for piece in pieces if len(piece)] or with_values)
    except (ArithmeticError, TypeError, ValueError):
        raise join_conflict(label, list(dict.fromkeys(piece.dtype for piece in with_values))) from None


def _concat(pieces: list[pd.Series]) -> Values:
    if isinstance(pieces[0].dtype, np.dtype):
        return np.concatenate([piece.to_numpy() for piece in pieces])
    return pd.concat([pd.Series(piece.array, copy=False) for piece in pieces], ignore_index=True).array


def _common_dtype(pieces: list[pd.Series]) -> dtypes.Dtype:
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


def _cast_exactly(piece: pd.Series, dtype: dtypes.Dtype) -> pd.Series:
    if piece.dtype == dtype:
        return piece
    if dtype == np.dtype(object):
        return pd.Series(object_array(piece.tolist()), dtype=object)
    if piece.isna().all():
        return pd.Series([None] * len(piece), dtype=dtype)
    cast = piece.astype(dtype)
    if piece.dtype.kind in "iu" and cast.dropna().tolist() != piece.dropna().tolist():
        raise ValueError("an integer was rounded")
    return cast
