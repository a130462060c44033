import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import refpass
from refpass.values import registry
from tests.rig import airflow
from tests.rig.same import assert_same


class Box:
    def __init__(self, content):
        self.content = content


class Crate(Box):
    pass


@pytest.fixture(autouse=True)
def own_registrations(monkeypatch):
    registry.find(Box)  # loads the entry points, which happens once
    monkeypatch.setattr(registry, "_registrations", dict(registry._registrations))
    refpass.register(Box, dump=lambda box: box.content, load=Box, name="box")
    yield
    registry._find.cache_clear()


def folder():
    Path(made := tempfile.mkdtemp(), "weights").write_text("1")
    return Path(made)


@pytest.mark.parametrize(
    "content", [1, b"raw", "x" * 100_000, pd.DataFrame({"a": [1]}), {"w": np.arange(2)}, [{"a": 1}]], ids=type
)
def test_a_registered_value_works_at_any_depth(content, through):
    box = Box(content)
    found = [through(box), through([{"deep": (box,)}])[0]["deep"][0], through({"t": pd.DataFrame(), "b": box})["b"]]
    assert {type(each) for each in found} == {Box}
    assert_same([each.content for each in found], [content] * 3)


def test_dump_may_return_a_folder_and_a_cell_may_be_registered(through):
    assert (through([Box(folder())], list[Box])[0].content / "weights").read_text() == "1"
    assert through(pd.DataFrame({"cell": [Box(1)]})).cell[0].content == 1


@pytest.mark.parametrize("wrap", [lambda path: path, lambda path: {"weights": path}, lambda path: path.parent])
def test_a_dump_may_always_write_to_one_path(wrap, through, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "weights"

    def dump(box):
        path.write_text(box.content)
        return wrap(path)

    def load(dumped):
        is_the_file = isinstance(dumped, Path) and dumped.is_file()
        return Box(dumped if is_the_file else dumped["weights"] if type(dumped) is dict else dumped / "weights")

    refpass.register(Box, dump=dump, load=load, name="box")
    assert [box.content.read_text() for box in through([Box("a"), Box("b")])] == ["a", "b"]
    assert [box.content.read_text() for box in through({"x": Box("a"), "y": Box("b")}).values()] == ["a", "b"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_figure_is_refused_with_the_way_to_return_its_picture(is_nested, through):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    value = {"chart": figure.subplots()} if is_nested else figure
    with pytest.raises(refpass.LossyValue, match=r"savefig.*Models and your own types"):
        through(value)


@pytest.mark.parametrize("content", [1, b"raw"])
def test_a_subclass_needs_a_registration_of_its_own(content, through):
    with pytest.raises(refpass.LossyValue, match="a Crate was stored, and load of 'box' returned a Box"):
        through(Crate(content))
    refpass.register(f"{__name__}.Crate", dump=lambda crate: crate.content, load=Crate)
    assert type(through(Crate(content))) is Crate


@pytest.mark.parametrize("content", [1, b"raw"])
def test_a_reader_without_the_registration_is_told_its_name(content, tmp_path):
    ref = refpass.save(Box(content), tmp_path)
    del registry._registrations["box"]
    with pytest.raises(refpass.ConfigError, match="registration 'box', which this process lacks"):
        refpass.load(ref)


@pytest.mark.parametrize("cls", [dict, "Box", 5])
def test_what_cannot_be_registered(cls):
    with pytest.raises(refpass.ConfigError):
        refpass.register(cls, dump=str, load=str)


def test_an_entry_point_registers_a_class_and_nothing_else_is_imported(tmp_path):
    (tmp_path / "shop.py").write_text(
        "import refpass\nclass Money: pass\n"
        "def register(): refpass.register(Money, dump=lambda money: 1, load=lambda data: Money())\n"
    )
    (info := tmp_path / "shop-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: shop\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[refpass.types]\nshop = shop:register\n")
    code = (
        "import refpass, shop, sys; assert type(refpass.load(refpass.save(shop.Money(), '.'))) is shop.Money;"
        "print({'scipy', 'geopandas', 'xarray', 'airflow'} & set(sys.modules))"
    )
    assert airflow.command("python", "-c", code, cwd=tmp_path).stdout.strip() == "set()"


@pytest.mark.parametrize("layout", ["csr", "csc", "bsr", "dia", "coo", "dok", "lil"])
@pytest.mark.parametrize("family", ["array", "matrix"])
def test_sparse_arrays(layout, family, through):
    sparse = pytest.importorskip("scipy.sparse")
    matrix = getattr(sparse, f"{layout}_{family}")(np.array([[0, 2, 0, 0], [0, 0, 0, 0]], "float32"))
    for back in (through(matrix), through([matrix])[0]):
        assert type(back) is type(matrix)
        assert_same(back.toarray(), matrix.toarray())
    with pytest.raises(refpass.LossyValue):
        through([matrix], exact=False)


def test_a_geodataframe_is_geoparquet(tmp_path, through):
    gpd = pytest.importorskip("geopandas")
    from geopandas.testing import assert_geodataframe_equal, assert_geoseries_equal

    shapes = gpd.GeoSeries.from_wkt(["POINT Z (1 2 3)", None], crs="EPSG:4326")
    frame = gpd.GeoDataFrame({"n": pd.array([1, None]), "at": shapes, "near": shapes.to_crs(3857)}, geometry="at")
    ref = refpass.save(frame, tmp_path / "places.parquet")
    for back in (refpass.load(ref, gpd.GeoDataFrame), gpd.read_parquet(ref["path"])):
        assert_geodataframe_equal(back, frame)
    assert (ref["row_count"], refpass.load(ref).attrs, frame.attrs) == (2, {}, {})
    assert_geodataframe_equal(refpass.load(ref, filters=[("n", "==", 1)]), frame[:1], check_index_type=False)
    assert_geoseries_equal(through(shapes), shapes)


@pytest.fixture
def xarrays():
    xr = pytest.importorskip("xarray")
    days = pd.date_range("2026-01-01", periods=2)
    coordinates = {"day": days, "site": ["a", "b", "c"], "height": ("site", [1.0, 2.0, 3.0]), "run": 7}
    array = xr.DataArray(np.arange(6, dtype="int8").reshape(2, 3), coordinates, ["day", "site"], "t", {"unit": "K"})
    dataset = array.to_dataset().assign_attrs(title="x")
    return {
        "array": array,
        "variable": array.variable,
        "dataset": dataset,
        "stacked": dataset.stack(cell=["day", "site"]),
        "tree": xr.DataTree.from_dict({"a/b": dataset}),
    }


@pytest.mark.parametrize("name", ["array", "variable", "dataset", "stacked", "tree"])
def test_xarray_objects(name, xarrays, through):
    pytest.importorskip("xarray").testing.assert_identical(through(xarrays[name]), xarrays[name])


def test_an_xarray_keeps_its_dtype_and_its_indexes(xarrays, through):
    back = through(xarrays["array"])
    assert (back.dtype, list(back.xindexes)) == ("int8", ["day", "site"])


@pytest.mark.parametrize("value", [pa.array([1, None]), pa.chunked_array([["a"], ["b"]])], ids=["array", "chunked"])
def test_arrow_arrays(value, through):
    assert type(back := through(value)) is type(value) and back.equals(value)
