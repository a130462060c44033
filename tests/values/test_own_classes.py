"""Models, enums and named tuples come back as the same class with the same state, and nothing runs twice."""

import copy
import dataclasses
import datetime as dt
import enum
import functools
import json
import random
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import attrs
import pandas as pd
import pytest

import refpass
from tests.rig import airflow
from tests.rig.same import picture

pydantic = pytest.importorskip("pydantic", "2.11")
FORMATS = ["json", "jsonl", "parquet"]


class Status(enum.Enum):
    PAID = "paid"
    OPEN = "open"


class Level(enum.IntEnum):
    LOW = 1


class Row(NamedTuple):
    id: int
    status: Status


@dataclasses.dataclass
class Payment:
    cents: int

    def signed(self):
        return self.cents


class Refund(Payment):
    def signed(self):
        return -self.cents


class Patch(pydantic.BaseModel):
    id: int
    email: str | None = None
    anything: Any = None


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("times", [1, 100])
@pytest.mark.parametrize("hint", [list[Payment], Iterator[Payment]])
@pytest.mark.parametrize("classes", [(Payment, Refund), (Refund, Payment), (Refund,)])
def test_a_subclass_keeps_its_behaviour(classes, hint, format, times, through):
    rows = [cls(5) for cls in classes] * times
    assert [row.signed() for row in through(rows, hint, format=format)] == [row.signed() for row in rows]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("times", [1, 100])
def test_pydantic_knows_which_fields_were_given(format, times, through):
    rows = [Patch(id=1), Patch(id=2, email=None), Patch(id=3, anything=Status.PAID)] * times
    assert [row.model_dump(exclude_unset=True) for row in through(rows, list[Patch], format=format)] == [
        {"id": 1},
        {"id": 2, "email": None},
        {"id": 3, "anything": Status.PAID},
    ] * times


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("times", [1, 100])
def test_enums_and_named_tuples_need_no_annotation(format, times, through):
    rows = [{"status": Status.PAID, "level": Level.LOW, "row": Row(1, Status.OPEN), "by": {Level.LOW: 1}}] * times
    back = through(rows, format=format)
    assert picture(back) == picture(rows) and type(back[-1]["row"]) is Row


def test_a_cell_comes_back_as_it_does_outside_a_frame(through):
    cells = [Status.PAID, Row(1, Status.OPEN), Refund(5), memoryview(b"ab"), None]
    frame = pd.DataFrame({"mixed": cells, "status": [Status.PAID] * 5})
    back = through(frame)
    assert picture(back.mixed.tolist()) == picture([*cells[:3], b"ab", None])
    assert back.status.tolist() == [Status.PAID] * 5


READER = """
import dataclasses, json, sys, refpass

@dataclasses.dataclass
class Payment:
    cents: int

for ref, hint in zip(json.loads(sys.argv[1]), [list[Payment], None, None, None, list[Payment]]):
    try:
        print(refpass.load(ref, hint))
    except refpass.LossyValue as error:
        print(error)
assert "tests.values.test_own_classes" not in sys.modules
"""


def test_a_class_that_the_consumer_has_not_imported_is_an_error_where_it_would_matter(tmp_path):
    values = [[Payment(5), Refund(5)], [Status.PAID], [Level.LOW], [Row(1, None)], [Payment(5)]]
    refs = json.dumps([refpass.save(value, tmp_path) for value in values])
    subclass, status, *rest = airflow.command("python", "-c", READER, refs).stdout.splitlines()
    assert "Refund', which this process has not imported" in subclass
    assert "Status', which this process has not imported" in status
    assert rest == ["[1]", "[Row(id=1, status=None)]", "[Payment(cents=5)]"]


def test_an_attribute_that_cannot_be_stored_is_refused_with_its_name(through):
    payment = Payment(5)
    payment.session = object()
    with pytest.raises(refpass.LossyValue, match=r"session.*refpass\.register"):
        through(payment, Payment)


@pytest.mark.parametrize("format", FORMATS)
def test_a_column_that_is_left_out_does_not_get_its_default(format, through):
    patches = [Patch(id=1, email="a@example.org")]
    for rows in (patches, [patch.model_dump() for patch in patches]):
        with pytest.raises(refpass.ConfigError, match="leaves out the field 'email' of Patch"):
            through(rows, list[Patch], format=format, columns=["id"])
        smaller = dataclasses.make_dataclass("Smaller", ["id", ("note", str, "")])
        assert through(rows, list[smaller], format=format, columns=["id"]) == [smaller(1)]
    assert through(patches, list[Patch], format=format, columns=list(Patch.model_fields)) == patches


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("times", [1, 100])
def test_root_models(format, times, through):
    class Ids(pydantic.RootModel[list[int]]):
        pass

    back = through([Ids([1])] * times, list[Ids], format=format)
    assert back == [Ids([1])] * times and vars(back[0]) == vars(through(Ids([1]), Ids)) == {"root": [1]}


def test_a_model_may_be_a_key_or_in_a_set(through):
    key = dataclasses.make_dataclass("Key", ["n"], frozen=True)(1)
    assert through([{key: 2}, {key}]) == [{key: 2}, {key}]


def test_a_class_that_changed_between_the_tasks_gives_no_other_value(tmp_path):
    old_model, new_model = (pydantic.create_model("Price", **{name: (str, "USD")}) for name in ("cur", "currency"))
    old_flag, new_flag = enum.Flag("Rights", "READ WRITE"), enum.Flag("Rights", "RUN READ WRITE")
    old_enum, new_enum = enum.Enum("Urgency", "HIGH LOW"), enum.Enum("Severity", "LOW HIGH")
    with pytest.raises(refpass.LossyValue, match="no field 'cur'"):
        refpass.load(refpass.save(old_model(cur="EUR"), tmp_path), new_model)
    flags = refpass.save([old_flag.WRITE, old_flag.READ | old_flag.WRITE, old_flag(0)], tmp_path)
    assert refpass.load(flags, list[new_flag]) == [new_flag.WRITE, new_flag.READ | new_flag.WRITE, new_flag(0)]
    assert refpass.load(refpass.save(old_enum.HIGH, tmp_path), new_enum) is new_enum.HIGH


VALUES = [0, 2**70, "", "a", None, 1.5, Decimal("1.50"), dt.date.min, (1, 2), Status.PAID, Level.LOW, [1], {"k": {1}}]


def after_init(self, *_):
    """Whatever ran a second time would show."""
    object.__setattr__(self, "n", self.n * 100)
    self.log.append("built")


def make_dataclass(name, base, chance):
    fields = [("n", int, 1), ("log", list, dataclasses.field(default_factory=list)), ("held", Any, None)]
    fields += [(f"of_{name}", Any, dataclasses.field(default=7, init=chance.random() < 0.5))]
    is_frozen = base.__dataclass_params__.frozen if base else chance.random() < 0.3
    options = {"frozen": is_frozen, "slots": chance.random() < 0.3, "kw_only": True}
    namespace = {"__post_init__": after_init, "total": functools.cached_property(lambda self: self.n + 1)}
    return dataclasses.make_dataclass(name, fields, bases=(base,) if base else (), namespace=namespace, **options)


def make_attrs(name, base, chance):
    fields = {"n": attrs.field(default=1, converter=lambda n: n + 1), "log": attrs.field(factory=list)}
    fields |= {"held": attrs.field(default=None), f"_of_{name}": attrs.field(default=7)}
    has_slots = "__slots__" in vars(base) if base else chance.random() < 0.5  # attrs cannot mix the two when frozen
    options = {"slots": has_slots, "frozen": chance.random() < 0.3, "kw_only": True}
    return attrs.make_class(name, fields, (base or object,), {"__attrs_post_init__": after_init}, **options)


def make_pydantic(name, base, chance):
    namespace = {
        "__module__": __name__,
        "__annotations__": {"n": int, "log": list, "held": Any, f"of_{name}": int},
        "n": 1,
        "log": [],
        "held": None,
        f"of_{name}": pydantic.Field(7, alias="Other", exclude=chance.random() < 0.5),
        "model_config": {"extra": chance.choice(["allow", "ignore", "forbid"]), "frozen": chance.random() < 0.3},
        "model_post_init": after_init,
        "double": pydantic.field_validator("n")(lambda n: n * 2),
    }
    if chance.random() < 0.5:
        namespace["_token"] = pydantic.PrivateAttr(default_factory=chance.random)
    return type(name, (base or pydantic.BaseModel,), namespace)


def make_object(classes, chance, depth=0):
    cls = chance.choice(classes)
    held = make_object(classes, chance, depth + 1) if depth < 2 and chance.random() < 0.3 else chance.choice(VALUES)
    given = {"n": chance.randrange(9), "held": chance.choice([held, [held]])}
    if getattr(cls, "model_config", {}).get("extra") == "allow":
        given["more"] = chance.choice(VALUES)
    made = cls(**{key: copy.deepcopy(value) for key, value in given.items() if chance.random() < 0.8})
    if hasattr(made, "__dict__") and hasattr(cls, "total") and chance.random() < 0.3:
        assert made.total
    return made


def state(value):
    if isinstance(value, list):
        return list(map(state, value))
    if not hasattr(value, "log"):
        return picture(value)
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()) if name != "__weakref__"]
    names = [*slots, *getattr(value, "__dataclass_fields__", ())]
    held = {name: getattr(value, name, "absent") for name in names} | getattr(value, "__dict__", {})
    return type(value), {name: state(each) for name, each in held.items() if name != "__dict__"}


@pytest.mark.parametrize("make_class", [make_dataclass, make_attrs, make_pydantic])
@pytest.mark.parametrize("seed", range(20))
def test_any_model_comes_back_as_deepcopy_copies_it(make_class, seed, through):
    chance = random.Random(seed)
    base = make_class(f"base{seed}", None, chance)
    family = [base, make_class(f"child{seed}", base, chance)]
    mixed = [make_object(family, chance) for _ in range(4)]
    alike = [copy.deepcopy(mixed[0]) for _ in range(60)]  # enough for the path that goes a column at a time
    assert state(through(mixed[0], base)) == state(copy.deepcopy(mixed[0]))
    assert state(through({"one": mixed[1]}, dict[str, base])["one"]) == state(copy.deepcopy(mixed[1]))
    for format in FORMATS:
        for rows in (mixed, alike):
            assert state(through(rows, list[base], format=format)) == state(copy.deepcopy(rows))


@attrs.define
class InCents:
    cents: int = attrs.field(converter=lambda euros: int(euros) * 100)


def test_a_record_goes_through_the_constructor(through):
    assert [each.cents for each in through([{"cents": "2"}], list[InCents])] == [200]


def test_a_model_that_an_early_release_stored_as_a_record_is_not_converted_twice(tmp_path):
    ref = refpass.save([{"cents": 200}], tmp_path)
    del ref["release"]
    assert [each.cents for each in refpass.load(ref, list[InCents])] == [200]
