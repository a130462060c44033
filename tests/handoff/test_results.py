"""What is stored and what travels as itself, and what an argument then becomes, with no Airflow."""

from collections.abc import Iterator

import pandas as pd
import pytest

import refpass
from refpass.handoff import annotations, results
from refpass.handoff.arguments import Receiver
from refpass.handoff.incoming import FanIn
from refpass.handoff.options import Output, Write
from refpass.handoff.resolver import Resolver
from refpass.storage import opening
from refpass.storage.local import LocalStore
from refpass.storage.policy import ReadPolicy
from refpass.transfer.destination import Destination
from refpass.values import walk
from tests.rig.same import assert_same

FRAME = pd.DataFrame({"n": [1, 2, 3]})
REF = "a reference"


@pytest.fixture
def send(tmp_path):
    destination = Destination(LocalStore(), f"{tmp_path}/result")

    def run(value, chunk_rows=None, **needs):
        return results.send(value, Write("task 't'", Output(chunk_rows=chunk_rows), **needs), lambda: destination)

    return run


def receive(value, hint=object, policy=ReadPolicy()):  # noqa: B008
    return Receiver("argument 'a'", Resolver(opening.open_store, policy)).receive(value, annotations.parse(hint))


@pytest.mark.parametrize(
    ("value", "needs", "sent"),
    [
        (5, {}, 5),
        (5, {"needs_path": True}, REF),
        (["a", "b"], {}, ["a", "b"]),
        ("x" * 3000, {}, REF),
        ([{"n": 1}], {}, REF),
        ([], {}, REF),
        ([], {"promises_scalars": True}, []),
        ({"train": FRAME, "seed": 1}, {}, {"train": REF, "seed": 1}),
        ((FRAME, [FRAME]), {}, (REF, [REF])),
        ([{"n": 1}, {"text": "x" * 3000}], {"map_limit": 9}, [{"n": 1}, REF]),
        (["x" * 1000] * 3, {"map_limit": 9}, REF),
        (["x" * 1500, "x" * 1500, FRAME], {"map_limit": 9}, REF),
    ],
    ids=lambda each: str(each)[:20],
)
def test_what_goes_through_xcom_gives_the_value_back(value, needs, sent, send):
    found = send(value, **needs)
    assert walk.replace(found, refpass.is_ref, lambda _: REF) == sent
    assert_same(receive(found), value)


def test_chunks_say_how_to_stay_within_the_map_limit(send):
    with pytest.raises(refpass.ConfigError, match="Set chunk_rows=2 or more"):
        send(FRAME, chunk_rows=1, map_limit=2)
    assert [ref["row_count"] for ref in send(FRAME, chunk_rows=2, map_limit=2)] == [2, 1]


def test_none_is_refused_at_both_ends_where_data_is_promised(send):
    with pytest.raises(refpass.EmptyData, match="returned None"):
        send(None, promises_data=True)
    with pytest.raises(refpass.EmptyData, match="argument 'a': it is None"):
        receive(None, pd.DataFrame)
    assert receive(send(None), pd.DataFrame | None) is None


def test_a_fan_in_is_joined_listed_or_streamed_as_the_annotation_says(send):
    fan_in = FanIn([send(FRAME[:1]), None, send([{"n": 2}, {"n": 3}])])
    assert_same(receive(fan_in, pd.DataFrame), FRAME)
    assert receive(fan_in, list[dict]) == list(receive(fan_in, Iterator[dict])) == FRAME.to_dict("records")
    assert list(map(len, receive(fan_in, list[pd.DataFrame]))) == [1, 2]


def test_the_policy_is_asked_before_anything_is_read(send, tmp_path):
    ref = send(FRAME)
    with pytest.raises(refpass.ConfigError, match="add it to allowed_uris"):
        receive(ref, policy=ReadPolicy([("/elsewhere", None)], trusted_only=True))
    assert_same(receive(ref, policy=ReadPolicy([(str(tmp_path), None)], trusted_only=True)), FRAME)


@pytest.mark.parametrize("walk", ["send", "exact", "inexact"])
def test_every_walk_refuses_a_cycle_in_the_same_words(walk, send, tmp_path):
    cycle = [FRAME]
    cycle.append({"self": cycle})
    attempt = send if walk == "send" else lambda value: refpass.save(value, tmp_path, exact=walk == "exact")
    with pytest.raises(refpass.LossyValue, match="contains itself"):
        attempt(cycle)
