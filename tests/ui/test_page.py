"""The Data page, in Chromium against a real API server. SCREENSHOT=docs/images/data-page.png draws it for the docs."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from tests.rig import airflow, api, servers
from tests.rig.buckets import s3_bucket
from tests.rig.proxy import Proxy

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(airflow.VERSION < (3, 1), reason="external views came with Airflow 3.1")
expect = playwright.expect
expect.set_options(timeout=60_000)
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser(start):
    path = start(lambda: nullcontext(servers.program("chromium")))
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=path, args=FLAGS) as launched:
        yield launched


@pytest.fixture(scope="module")
def site(browser, minio_server, tmp_path_factory):
    home, bucket = airflow.make_home(tmp_path_factory.mktemp("page")), s3_bucket(minio_server)
    file, example = Path(__file__).parent / "dags/page.py", servers.ROOT / "examples/dags/daily_orders.py"
    with Proxy(minio_server) as proxy:
        env = {"AIRFLOW_HOME": str(home), "LAKE": bucket.uri, "AIRFLOW__REFPASS__ALLOWED_URIS": bucket.uri}
        env["AIRFLOW_CONN_LAKE"] = bucket.connection({"endpoint_url": proxy.url})
        days = [f"{file}:orders:2026-01-{day}" for day in range(26, 32)]
        others = [f"{file}:{step}" for step in ("far:2026-01-30", "far", "kinds", "items", "report")]
        runs = airflow.run_file(home, *days, *others, example, env=env)
        Path(runs["kinds"].assert_green().xcom("pruned")["path"]).unlink()
        with api.with_sign_in(env, {"reader": "DAGs", "outsider": "DAG:report"}) as url:
            yield SimpleNamespace(
                url=url, runs=runs, proxy=proxy, run_id=runs["kinds"].run_id, home=home, file=file, env=env
            )


@contextmanager
def signed_in(browser, url, user):
    with browser.new_context(viewport={"width": 1400, "height": 800}) as context:
        context.route(lambda asked: not asked.startswith(url), lambda route: route.abort())
        page = context.new_page()
        if user:
            page.goto(f"{url}/auth/login/")
            page.fill("#username", user)
            page.fill("#password", servers.PASSWORD)
            page.press("#password", "Enter")
            page.wait_for_url(lambda now: "/auth/" not in now)
        yield page


@pytest.fixture(scope="module")
def page(browser, site):
    with signed_in(browser, site.url, "reader") as opened:
        yield opened


@pytest.fixture(scope="module")
def outsider(browser, site):
    """The page of a user who may read only the DAG `report`."""
    with signed_in(browser, site.url, "outsider") as opened:
        yield opened


@pytest.fixture(scope="module")
def stranger(browser, site):
    with signed_in(browser, site.url, None) as opened:
        yield opened


def data_url(site, task, dag="kinds", run_id=None, index=-1):
    return f"{site.url}/refpass/data/{dag}/{task}/{index}/{quote(run_id or site.run_id)}"


def open_tab(page, site, task, dag="orders"):
    page.goto(f"{site.url}/dags/{dag}/runs/{site.run_id}/tasks/{task}")
    page.locator("a[href$='plugin/refpass-data']").click()
    expect(page.frame_locator("iframe").locator("h1")).to_be_visible()
    return page.frame_locator("iframe")


def opened(page, name):
    item = page.locator(f".item:has(> summary > strong:text-is({name!r}))")
    if item.get_attribute("open") is None:
        item.locator("> summary > strong").click()
    expect(item.locator("> div > dl, > div > p").first).to_be_visible()
    return item


def table(locator):
    return [row.locator("td, th").all_inner_texts() for row in locator.locator("tr").all()]


def test_a_result_has_its_rows_and_a_profile(page, site):
    frame = open_tab(page, site, "extract")
    expect(frame.locator(".rows tbody tr")).to_have_count(20)
    expect(frame.locator("h1")).to_contain_text("extract in the run 2026-01-31 of orders")
    assert table(frame.locator(".profile tbody")) == [
        ["order_id", "int64", "0", "1001", "49000"],
        ["placed", "timestamp[us]", "0", "2026-01-31 00:00:00", "2026-01-31 13:19:59"],
        ["country", "string", "12,000", "BR", "JP"],
        ["total", "double", "0", "4.5", "120.0"],
        ["coupon", "bool", "0", "False", "True"],
    ]
    assert "20 of 48,000 rows" in frame.locator("main").inner_text()
    if path := os.environ.get("SCREENSHOT"):
        page.set_viewport_size({"width": 1400, "height": 1860})
        expect(frame.locator(".compared")).to_be_visible()
        frame.locator("dd").first.evaluate(
            "it => it.textContent = it.textContent.replace(/.*?refpass(?=.orders)/, '…')"
        )
        page.screenshot(path=path)


def test_a_failed_task_shows_its_inputs_and_links_to_their_producer(page, site):
    frame = open_tab(page, site, "load")
    expect(frame.locator("#inputs .rows tbody tr")).to_have_count(20)
    expect(frame.locator("#inputs summary").first).to_contain_text(
        re.compile(r"orders.*48,000 rows.*from extract", re.S)
    )
    frame.locator("#inputs a").click()
    expect(frame.locator("h1 strong").first).to_have_text("extract")
    assert page.url.endswith("/tasks/extract/plugin/refpass-data")


@pytest.mark.parametrize("other", ["task", "run"])
def test_back_never_shows_another_tasks_data(other, page, site):
    frame = open_tab(page, site, "extract")
    first = page.url
    target = "2026-01-31*/tasks/load" if other == "task" else "2026-01-30*/tasks/extract"
    page.locator("a[href*='{}'][href*='{}']".format(*target.split("*"))).first.click()
    expect(frame.locator("h1")).to_contain_text("load" if other == "task" else "2026-01-30")
    second = page.url
    page.evaluate("history.back()")
    expect(page).to_have_url(first)
    expect(frame.locator("h1")).to_contain_text("extract in the run 2026-01-31")
    expect(frame.locator("h1")).to_be_visible()
    page.evaluate("history.forward()")
    expect(page).to_have_url(second)
    expect(frame.locator("h1")).to_contain_text("load" if other == "task" else "2026-01-30")


def test_a_mapped_instance_and_a_fan_in(page, site):
    frame = open_tab(page, site, "mapped/mapped/1", "kinds")
    expect(frame.locator(".rows td")).to_have_text("222")
    expect(frame.locator("h1")).to_contain_text("map index 1")
    page.goto(data_url(site, "fan_in"))
    second = opened(page, "parts[1]")
    assert second.locator(".rows td").inner_text() == "222"
    assert second.locator("a").get_attribute("href").endswith("/tasks/mapped/mapped/1/plugin/refpass-data")


def test_every_chunk_can_be_reached(page, site):
    page.goto(data_url(site, "chunks"))
    page.click(".more > summary")
    assert opened(page, "return_value[59]").locator(".rows td").inner_text() == "59"


def test_files_arrays_and_registered_values_have_fitting_views(page, site):
    page.goto(data_url(site, "files"))
    assert opened(page, "return_value['csv']").locator(".file").inner_text() == "id,cents\n1,250\n"
    assert opened(page, "return_value['png']").locator("img").evaluate("it => it.decode().then(() => it.width)") == 40
    assert opened(page, "return_value['buffer']").locator(".file").inner_text() == "ff 00"
    page.goto(data_url(site, "others"))
    assert "(4, 3, 2)" in opened(page, "return_value['array']").inner_text()
    assert "Model, registered as tests.Model" in opened(page, "return_value['model']").inner_text()
    assert "2026-01-31" in opened(page, "return_value['day']").inner_text()
    page.goto(data_url(site, "inside"))
    assert opened(page, "return_value[8]").locator(".rows td").inner_text() == "<Model>"


def test_cells_are_unambiguous(page, site):
    page.goto(data_url(site, "cells"))
    assert table(page.locator(".rows"))[:2] == [
        ["letter index", "text", "mixed", "month"],
        ["v", "missing", "1", "2026-01"],
    ]
    styles = [
        page.locator(f".rows td:nth-child({n}) > span").evaluate_all("all => all.map(it => it.className)")
        for n in (2, 3)
    ]
    assert styles == [
        ["missing", "text", "text quoted", "text quoted"],
        ["number", "text", "number", "other", "missing"],
    ]
    page.click(".rows .long > summary")
    assert page.inner_text(".rows .long pre") == "long " * 100
    page.goto(data_url(site, "wide"))
    assert "50 of 600 columns" in page.inner_text("main") and page.locator(".profile tbody tr").count() == 600


def test_values_and_column_names_are_text_under_a_strict_policy(page, site):
    policy = page.goto(data_url(site, "markup")).headers["content-security-policy"]
    assert (page.title(), page.locator("main script, b").count()) == ("Data", 0)
    assert page.inner_text(".rows td") == page.inner_text(".rows th") and page.inner_text("td").startswith("<script>")
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy


def test_a_folder_lists_all_its_files_in_natural_order(page, site):
    page.goto(data_url(site, "files"))
    names = opened(page, "return_value['folder']").locator(".rows td:first-child").all_inner_texts()
    assert names == [f"{number}.csv" for number in range(260)]


@pytest.mark.parametrize("header", ["th:nth-child(50)", "tbody tr:last-child td:first-child"])
def test_headers_stay_while_a_table_scrolls(header, page, site):
    page.goto(data_url(site, "wide"))
    box = page.locator(".scroll:has(.rows)")
    box.scroll_into_view_if_needed()
    box.evaluate("it => it.scrollTo(it.scrollWidth, it.scrollHeight)")
    assert box.evaluate("it => it.scrollTop > 0 && it.scrollLeft > 0")
    expect(box.locator(header)).to_be_in_viewport(ratio=0.8, timeout=5000)


def test_a_newline_differs_from_a_backslash_and_an_n(page, site):
    page.goto(data_url(site, "escapes"))
    expect(page.locator(".rows td")).to_have_text([r"a\nb", r"a\\nb"])


def test_a_single_part_is_not_counted(page, site):
    page.goto(data_url(site, "one_part"))
    expect(page.locator("#outputs dd").nth(1)).to_have_text("parquet")


def test_rows_that_are_not_verified_say_why(page, site):
    page.goto(data_url(site, "long_json"))
    expect(page.locator("#outputs")).to_contain_text("not verified: the file's checksum covers all of it")


def on_day(site, task, dag, day):
    return data_url(site, task, dag, site.run_id.replace("01-31", f"01-{day}"))


def test_the_history_names_each_run_by_its_date(page, site):
    page.goto(data_url(site, "extract", "orders"))
    days, bars = [f"2026-01-{day}" for day in range(26, 32)], page.locator("figure:first-child svg a")
    assert bars.locator("text.axis").all_text_contents() == days
    assert [text.partition(":")[0] for text in bars.locator("title").all_text_contents()] == days
    assert page.locator(".changes a").all_inner_texts() == ["2026-01-31", "2026-01-30"]


def test_it_shows_this_run_beside_the_one_before(page, site):
    page.goto(data_url(site, "extract", "orders"))
    expect(page.locator(".runs")).to_contain_text("2026-01-30 → 2026-01-31")
    assert "47,100 → 48,000" in page.locator(".facts mark").all_inner_texts()
    assert table(page.locator(".compared tbody"))[2:] == [
        ["country", "", "string", "11,775 → 12,000", "BR", "JP"],
        ["total", "", "double", "0", "4.5", "120.0"],
        ["coupon", "added", "bool", "0", "False", "True"],
    ]
    assert "11,775 → 12,000" in page.locator(".compared mark").all_inner_texts()


def test_the_comparison_works_after_cleanup(page, site):
    page.goto(on_day(site, "extract", "orders", 27))
    expect(page.locator(".compared")).to_contain_text("10,875 → 11,100")


def test_the_comparison_reads_footers_on_minio(page, site):
    page.goto(data_url(site, "daily", "far"))
    expect(page.locator(".compared mark")).to_have_text(["30 → 31", "30 → 31"])


def test_with_a_store_that_refuses_the_comparison_has_what_the_references_say(page, site, monkeypatch):
    monkeypatch.setattr(site.proxy, "fault", lambda method, path: (403, "AccessDenied"))
    page.goto(data_url(site, "daily", "far"))
    expect(page.locator("#comparison")).to_contain_text("ranges of this run are not known")
    assert table(page.locator(".compared tbody")) == [["day", "", "int64", "", "", ""]]


def test_with_a_store_that_hangs_the_comparison_gives_up(page, site, monkeypatch):
    monkeypatch.setattr(site.proxy, "fault", lambda method, path: "stall")
    page.goto(data_url(site, "daily", "far"))
    expect(page.locator("#comparison .problem")).to_contain_text("did not answer within 8 seconds")


def test_data_that_cleanup_deleted_has_that_reason_and_no_snippet(page, site):
    page.goto(on_day(site, "extract", "orders", 26))
    expect(page.locator("#outputs .problem")).to_contain_text("`cleanup` has deleted this data")
    assert page.locator(".snippet").count() == 0


def test_a_file_that_a_later_run_replaced_says_so_and_shows_no_rows(page, site):
    page.goto(on_day(site, "fixed", "far", 30))
    expect(page.locator("#outputs .problem")).to_contain_text(
        "A later run replaced this file. It now holds the result of the run 2026-01-31."
    )
    assert page.locator(".rows, .snippet").count() == 0


def test_the_run_that_replaced_a_file_shows_its_rows(page, site):
    page.goto(data_url(site, "fixed", "far"))
    expect(page.locator(".rows td").first).to_have_text("31")


def test_back_after_a_link_and_a_reload_gives_the_consumers_tab(page, site):
    frame = open_tab(page, site, "load")
    consumer = page.url
    frame.locator("#inputs a").click()
    expect(frame.locator("h1 strong").first).to_have_text("extract")
    page.reload()
    expect(frame.locator("h1 strong").first).to_have_text("extract")
    page.evaluate("history.back()")
    expect(page).to_have_url(consumer)
    expect(frame.locator("h1 strong").first).to_have_text("load")


def test_a_pull_is_an_input_with_a_link_to_its_producer(page, site):
    page.goto(data_url(site, "pulls"))
    item = opened(page, "xcom_pull('cells')")
    expect(item.locator(".rows tbody tr")).to_have_count(5)
    assert item.locator("a").get_attribute("href").endswith("/tasks/cells/plugin/refpass-data")


def test_a_failed_mapped_instance_shows_its_item_as_text_and_no_secret(page, site):
    page.goto(data_url(site, "fails", "items", index=0))
    expect(page.locator("#item")).to_contain_text("country\"<script>document.title = 'ran'</script>")
    assert "hunter2" not in page.content()


def test_a_retried_task_says_which_try_its_rows_are_from(page, site):
    page.goto(data_url(site, "retried"))
    expect(page.locator(".rows td")).to_have_text("2")
    assert page.locator(".tag").all_inner_texts() == ["success", "try 2", "from try 2"]


def test_an_open_page_notices_that_its_task_was_cleared(page, site):
    page.goto(data_url(site, "cleared"))
    expect(page.locator("h1 .tag")).to_have_text("success")
    airflow.set_state(site.runs["kinds"], "cleared", None)
    expect(page.locator("h1 .tag")).to_have_text("not started")
    expect(page.locator("#outputs")).to_contain_text(re.compile("what its last try left.*from try 1", re.S))


def test_a_running_task_shows_what_it_has_pushed_and_then_its_result(page, site):
    def has_pushed():
        page.goto(data_url(site, "waits", "live"))
        return page.locator("#outputs .item").count()

    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(airflow.run_file, site.home, f"{site.file}:live", env=site.env)
        try:
            while not has_pushed() and not run.done():
                page.wait_for_timeout(1000)
            expect(page.locator("h1 .tag")).to_have_text("running")
            expect(page.locator("#outputs")).to_contain_text(re.compile("pushed so far.*early.*5 rows", re.S))
        finally:
            (site.home / "go on").touch()
        expect(page.locator("#outputs .rows td").first).to_have_text("done")


def test_the_history_works_after_cleanup_and_explains_a_change(page, site):
    page.goto(data_url(site, "extract", "orders", site.run_id.replace("01-31", "01-26")))
    assert [page.locator(f"figure:first-child .{mark}").count() for mark in ("bar", "current", "change")] == [6, 1, 2]
    assert "43,500 rows" in page.locator("svg title").first.text_content()
    assert page.inner_text(".changes li:last-child") == "2026-01-30: The column 'total' changed from string to double."


@pytest.mark.parametrize(
    ("dag", "task", "name", "rows"),
    [
        ("orders", "load", "orders", 48_000),
        ("kinds", "fan_in", "parts[1]", 1),
        ("kinds", "chunks", "return_value[3]", 1),
    ],
)
def test_the_snippet_loads_the_result(dag, task, name, rows, page, site, monkeypatch):
    page.context.grant_permissions(["clipboard-read"])
    page.goto(data_url(site, task, dag))
    opened(page, name).locator("button").click()
    token = api.call(f"{site.url}/auth/token", {"username": "reader", "password": servers.PASSWORD})["access_token"]
    monkeypatch.setenv("REFPASS_API_TOKEN", token)
    exec(page.evaluate("navigator.clipboard.readText()"), notebook := {})
    assert len(notebook["data"]) == rows


def test_it_follows_airflows_theme_and_else_the_systems(page, site):
    body = open_tab(page, site, "extract").locator("body")
    for theme, colour in [("dark", "rgb(255, 255, 255)"), ("light", "rgb(0, 0, 0)")]:
        page.emulate_media(color_scheme="light" if theme == "dark" else "dark")
        # This is how Airflow's switch tells its other tabs.
        page.evaluate("newValue => dispatchEvent(new StorageEvent('storage', {key: 'theme', newValue}))", theme)
        expect(body).to_have_css("color", colour)
    page.evaluate("localStorage.removeItem('theme')")
    assert page.goto(data_url(site, "small")).status == 200
    expect(page.locator("body")).to_have_css("color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="light")


def test_the_profile_of_many_parts_on_s3_comes_after_the_rows(page, site):
    page.goto(data_url(site, "on_s3"))
    expect(page.locator(".profile")).to_be_visible()
    assert table(page.locator(".profile tbody"))[0] == ["n", "double", "20", "0.0", "19.0"]
    assert page.locator(".rows tbody tr").count() == 20


@pytest.mark.parametrize(
    ("fault", "words"),
    [("stall", "did not answer within 8 seconds"), ("flip", "CorruptData"), ((403, "AccessDenied"), "AccessDenied")],
)
def test_a_slow_or_failing_store_gives_a_message(fault, words, page, site, monkeypatch):
    monkeypatch.setattr(site.proxy, "fault", lambda method, path: fault)
    page.goto(data_url(site, "on_s3"))
    expect(page.locator("#outputs .problem")).to_contain_text(words)
    assert "40 rows" in page.inner_text("summary")


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("pruned", "It was pruned"),
        ("damaged", "the reference is damaged"),
        ("elsewhere", "private/, or a folder above it, to [refpass] allowed_uris"),
    ],
)
def test_what_it_cannot_show_is_explained(task, words, page, site):
    page.goto(data_url(site, task))
    expect(page.locator("#outputs .problem")).to_contain_text(words)
    assert "top secret" not in page.content()


@pytest.mark.parametrize("task", ["extract", "transform"])
def test_the_shipped_example_shows_its_rows(task, page, site):
    page.goto(data_url(site, task, "daily_orders"))
    expect(page.locator("#outputs .rows tbody tr")).to_have_count(20)


def test_an_unknown_task_run_or_instance_is_a_404(page, site):
    for url in (data_url(site, "typo"), data_url(site, "small", run_id="typo"), data_url(site, "mapped", index=2)):
        assert page.goto(url).status == 404 and "The DAG 'kinds' has no task" in page.inner_text("main")


@pytest.mark.parametrize("query", ["", "?dag_id=report", "?part=contents", "?part=comparison", "?part=stamp"])
@pytest.mark.parametrize(("user", "status"), [("stranger", 401), ("outsider", 403)])
def test_it_needs_the_permission_to_read_the_dags_xcoms(user, status, query, site, request):
    page = request.getfixturevalue(user)
    assert page.goto(data_url(site, "extract", "orders") + query).status == status
    assert "order_id" not in page.content()


@pytest.mark.parametrize(("task", "name"), [("count", "orders"), ("peek", "xcom_pull('extract')")])
def test_an_input_from_another_dag_names_its_run(task, name, page, site):
    page.goto(data_url(site, task, "report"))
    expect(opened(page, name)).to_contain_text(re.compile("from extract of orders in 2026-01-31.*order_id", re.S))


@pytest.mark.parametrize("query", ["", "?part=contents&section=inputs", "?part=profile&section=inputs"])
@pytest.mark.parametrize("task", ["count", "peek"])
def test_an_input_from_another_dag_needs_that_dags_permission(task, query, outsider, site):
    assert outsider.goto(data_url(site, task, "report") + query).status == 200
    assert "order_id" not in outsider.content()
    assert "profile" in query or "no permission" in outsider.content()


def test_it_can_be_switched_off():
    code = "from refpass.airflow.plugin import RefpassPlugin as p; print(p.fastapi_apps + p.external_views)"
    assert airflow.command("python", "-c", code, env={"AIRFLOW__REFPASS__DATA_PAGE": "False"}).stdout.endswith("[]\n")
