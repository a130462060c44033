"""A GeoDataFrame or a GeoSeries, as a frame with its geometries in WKB, which is written as GeoParquet."""

import json
from typing import Any

import geopandas as gpd
import pandas as pd
import shapely

from refpass.errors import LossyValue
from refpass.values.kinds.pandas.frames import FILE_METADATA

_OWN = "refpass.geopandas"


def dump(value: Any) -> pd.DataFrame:
    is_series = isinstance(value, gpd.GeoSeries)
    frame = pd.DataFrame(value.to_frame("geometry") if is_series else value).copy(deep=False)
    labels = [label for label, dtype in frame.dtypes.items() if isinstance(dtype, gpd.array.GeometryDtype)]
    described, systems = {}, {}
    for label in labels:
        shapes = frame[label].array
        if "LinearRing" in set(shapes.geom_type):
            raise LossyValue(f"WKB would turn a LinearRing in {label!r} into a LineString. Convert it to one yourself.")
        frame[label] = pd.Series(shapely.to_wkb(shapes, flavor="iso"), frame.index, dtype=object)
        systems[label] = shapes.crs and shapes.crs.srs
        described[str(label)] = {
            "encoding": "WKB",
            "geometry_types": [],
            "crs": shapes.crs and shapes.crs.to_json_dict(),
        }
    active = "geometry" if is_series else value.active_geometry_name
    own = {"systems": systems, "active": active, "is_series": is_series, "name": value.name if is_series else None}
    frame.attrs = {**value.attrs, _OWN: own}
    if labels:
        primary = str(active if active in labels else labels[0])
        geo = {"version": "1.0.0", "primary_column": primary, "columns": described}
        frame.attrs[FILE_METADATA] = {"geo": json.dumps(geo)}
    return frame


def load(frame: pd.DataFrame) -> Any:
    attrs = dict(frame.attrs)
    own, _ = attrs.pop(_OWN), attrs.pop(FILE_METADATA, None)
    for label, system in own["systems"].items():
        if label in frame.columns:  # `Read` may have left it out
            frame[label] = gpd.array.from_wkb(frame[label].to_numpy(), crs=system)
    if own["is_series"]:
        value = gpd.GeoSeries(frame["geometry"]).rename(own["name"])
    else:
        value = gpd.GeoDataFrame(frame, geometry=own["active"] if own["active"] in frame.columns else None)
    value.attrs = attrs
    return value
