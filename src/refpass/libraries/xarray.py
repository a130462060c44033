"""xarray's objects, as their variables. Data that is lazy is computed."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from refpass.errors import LossyValue


def dump(value: Any) -> dict[str, Any]:
    if isinstance(value, xr.Variable):
        return {"variable": _dump_variable(value)}
    if isinstance(value, xr.DataArray):
        return {"array": _dump_variable(value.variable), "name": value.name, **_dump_coordinates(value)}
    if isinstance(value, xr.Dataset):
        variables = {name: _dump_variable(each.variable) for name, each in value.data_vars.items()}
        return {"variables": variables, "attrs": dict(value.attrs), **_dump_coordinates(value)}
    nodes = {node.path: dump(node.to_dataset(inherit=False)) for node in value.subtree}
    return {"nodes": nodes, "name": value.name}


def load(parts: dict[str, Any]) -> Any:
    if "variable" in parts:
        return _load_variable(parts["variable"])
    if "nodes" in parts:
        return xr.DataTree.from_dict({path: load(node) for path, node in parts["nodes"].items()}, name=parts["name"])
    coordinates = xr.Coordinates(
        {name: _load_variable(each) for name, each in parts["coordinates"].items()}, indexes={}
    )
    if "array" in parts:
        variable = _load_variable(parts["array"])
        value = xr.DataArray(variable, coordinates, variable.dims, parts["name"], variable.attrs)
        value.encoding = variable.encoding
    else:
        value = xr.Dataset(
            {n: _load_variable(each) for n, each in parts["variables"].items()}, coordinates, parts["attrs"]
        )
    for names in parts["indexes"]:
        value = value.set_xindex(names)
    return value


def _dump_coordinates(value: Any) -> dict[str, Any]:
    indexes, stacked = [], set()
    for index, variables in value.xindexes.group_by_index():
        if type(index).__name__ not in ("PandasIndex", "PandasMultiIndex"):
            raise LossyValue(f"a {type(index).__name__} cannot be stored. Remove it with .drop_indexes().")
        is_stacked = isinstance(index.index, pd.MultiIndex)
        indexes.append(list(index.index.names if is_stacked else variables))
        stacked |= {index.dim} if is_stacked else set()
    coordinates = {name: _dump_variable(each.variable) for name, each in value.coords.items() if name not in stacked}
    return {"coordinates": coordinates, "indexes": indexes}


def _dump_variable(variable: Any) -> dict[str, Any]:
    is_numpy = isinstance(variable.dtype, np.dtype)
    # `encoding` says how the variable is written to NetCDF. Its dtype goes as an empty array of that dtype.
    encoding = {key: np.empty(0, each) if key == "dtype" else each for key, each in variable.encoding.items()}
    data = np.asarray(variable.values, variable.dtype) if is_numpy else pd.Series(variable.data)
    return {"dims": list(variable.dims), "data": data, "attrs": dict(variable.attrs), "encoding": encoding}


def _load_variable(parts: dict[str, Any]) -> Any:
    encoding = {key: each.dtype if key == "dtype" else each for key, each in parts["encoding"].items()}
    return xr.Variable(parts["dims"], getattr(parts["data"], "array", parts["data"]), parts["attrs"], encoding)
