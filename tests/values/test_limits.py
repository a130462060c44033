"""What is too large or too deep to be read again is refused when it is written."""

import pyarrow as pa
import pytest

import refpass


def doubled(times):
    value = [1]
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize("times", [50, 150])
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("is_a_cell", [False, True])
def test_a_list_that_doubles_at_each_level(is_a_cell, times, exact, through):
    value = [{"cell": doubled(times)}] if is_a_cell else doubled(times)
    with pytest.raises(refpass.LossyValue, match="Return each of them once"):
        through(value, exact=exact)


def test_a_list_may_hold_one_object_many_times(through):
    assert through(doubled(10)) == doubled(10)


@pytest.mark.parametrize("nest", [pa.list_, lambda inner: pa.struct([("a", inner)]), lambda v: pa.map_(pa.int8(), v)])
def test_an_arrow_type_of_any_depth_is_read_or_refused(nest, through):
    held, refused = pa.int64(), []
    for depth in range(1, 71):
        table = pa.table({"deep": pa.nulls(1, held := nest(held))})
        try:
            assert through(table).equals(table)
        except refpass.LossyValue as error:
            assert "'deep'" in str(error)
            refused.append(depth)
    assert 20 < refused[0] <= 50


@pytest.mark.parametrize("tail", ["a" * 5000, "a/" * 2500, "a/" * 1200], ids=["one name", "folders", "short folders"])
@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_a_very_long_uri(scheme, tail, tmp_path):
    with pytest.raises(refpass.ConfigError) as refusal:
        refpass.save([1], f"{scheme}{tmp_path}/{tail}")
    assert len(str(refusal.value)) < 600
