"""The types of other libraries that refpass knows, through `register`. No library is imported before it is needed."""

from importlib import import_module
from typing import Any

from refpass.values.registry import register

# For each module here, the classes that its `dump` and `load` serve.
_CLASSES = {
    "arrow": ["pyarrow.Array", "pyarrow.ChunkedArray"],
    "geopandas": ["geopandas.GeoDataFrame", "geopandas.GeoSeries"],
    "scipy": ["scipy.sparse.sparray", "scipy.sparse.spmatrix"],
    "xarray": ["xarray.DataArray", "xarray.Dataset", "xarray.DataTree", "xarray.Variable"],
}


def register_all() -> None:
    """The target of refpass' own entry point in the group `refpass.types`."""
    for module, classes in _CLASSES.items():
        for name in classes:
            register(name, dump=_lazily(module, "dump"), load=_lazily(module, "load"))


def _lazily(module: str, function: str) -> Any:
    return lambda value: getattr(import_module(f"{__name__}.{module}"), function)(value)
