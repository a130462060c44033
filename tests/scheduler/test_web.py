"""The API server, and the webserver of 2.x, show a reference and never download what it points to."""

import html
import re

import pytest

from tests.rig.deployment import IS_2
from tests.scheduler.fixtures import runs_of

only_on_2 = pytest.mark.skipif(not IS_2, reason="the pages of 3.x only call the REST API")


def entry(run, **query):
    path = f"{run.path}/taskInstances/produce/xcomEntries/return_value"
    return str(run.deployment.rest("GET", path, **query)["value"])


def page(run, name, task_id):
    date = run.deployment.rest("GET", run.path)["logical_date"]
    response = run.deployment.web.get(name, params={"dag_id": run.dag_id, "task_id": task_id, "execution_date": date})
    assert response.status_code == 200
    return html.unescape(response.text)


def assert_nothing_was_downloaded(lake):
    assert lake.requests(service="web") + lake.requests(service="task-api") == []


def assert_shows_the_reference(run, text):
    assert run.xcom("produce")["__data__"]["path"] in text
    assert re.search(r"row_count\W+300\b", text)
    assert re.search(r"schema\W.*\bid\b.*\bcustomer\b", text)
    assert "customer 299" not in text


@runs_of("unread")
def test_the_xcom_tab_shows_the_path_the_row_count_and_the_schema(run, lake):
    as_the_tab_asks = {"stringify": False} if IS_2 else {"deserialize": True, "stringify": False}
    assert_shows_the_reference(run, entry(run, **as_the_tab_asks))
    assert_nothing_was_downloaded(lake)


@runs_of("unread")
@pytest.mark.parametrize("stringify", [False, True], ids=["native", "as_text"])
@pytest.mark.parametrize("deserialize", [False, True], ids=["raw", "deserialized"])
def test_the_rest_api_gives_the_reference(run, lake, deserialize, stringify):
    assert_shows_the_reference(run, entry(run, deserialize=deserialize, stringify=stringify))
    assert_nothing_was_downloaded(lake)


@only_on_2
@runs_of("unread")
def test_the_xcom_page_shows_the_path_the_row_count_and_the_schema(run, lake):
    assert_shows_the_reference(run, page(run, "/xcom", "produce"))
    assert_nothing_was_downloaded(lake)


@only_on_2
@runs_of("unread")
@pytest.mark.parametrize("task_id", ["template", "argument"])
def test_the_rendered_template_page_of_a_task_that_has_not_run_downloads_nothing(run, lake, task_id):
    assert run.states[task_id] == "skipped"
    text = page(run, "/rendered-templates", task_id)
    assert "op_args" in text
    assert "customer 299" not in text
    assert set(re.findall(r"(\d+) orders", text)) <= {"300"}, "the page has counted the fields of the reference"
    assert_nothing_was_downloaded(lake)
