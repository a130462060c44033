"""The Data page, in Chromium against a real API server. SCREENSHOT=docs/images/data-page.png draws it for the docs."""

import os
from contextlib import contextmanager, nullcontext
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.rig import airflow, api, servers

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(airflow.VERSION < (3, 1), reason="external views came with Airflow 3.1")
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser(start):
    path = start(lambda: nullcontext(servers.program("chromium")))
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=path, args=FLAGS) as launched:
        yield launched


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    """The server's URL, and the run that it shows."""
    home = airflow.make_home(tmp_path_factory.mktemp("page"))
    env = {"AIRFLOW_HOME": str(home), "AIRFLOW__REFPASS__BASE_URI": str(home / "data")}
    run = airflow.run_file(home, Path(__file__).parent / "dags/page.py", env=env)["orders"].assert_green()
    Path(run.xcom("pruned")["path"]).unlink()
    with api.with_sign_in(env, {"reader": "DAGs", "outsider": "DAG:other"}) as url:
        yield url, run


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
    with signed_in(browser, site[0], "reader") as opened:
        yield opened


def data_url(site, task):
    return f"{site[0]}/refpass/data/orders/{task}/-1/{quote(site[1].run_id)}"


def open_tab(page, site, task):
    page.goto(f"{site[0]}/dags/orders/runs/{site[1].run_id}/tasks/{task}")
    page.locator("a[href$='plugin/refpass-data']").click()
    return page.frame_locator("iframe")


def test_a_task_instance_has_a_data_tab(page, site):
    frame = open_tab(page, site, "extract")
    playwright.expect(frame.locator("tbody tr")).to_have_count(20, timeout=60_000)
    text = frame.locator("body").inner_text()
    assert all(fact in text for fact in (site[1].xcom("extract")["path"], "48,000", "kB", "order_id int64", "19.9"))
    if path := os.environ.get("SCREENSHOT"):
        frame.locator("dd").first.evaluate("place => place.textContent = place.textContent.replace(/.*?data/, '…')")
        page.screenshot(path=path)


def test_a_mapped_instance_shows_its_own_result(page, site):
    playwright.expect(open_tab(page, site, "mapped/mapped/1").locator("td")).to_have_text("222", timeout=60_000)


def test_values_and_column_names_are_text(page, site):
    page.goto(data_url(site, "markup"))
    assert (page.title(), page.locator("script, b").count()) == ("Data", 0)
    assert page.inner_text("td") == page.inner_text("th") and page.inner_text("td").startswith("<script>")


def test_it_follows_the_colour_scheme(page, site):
    page.goto(data_url(site, "extract"))
    colours = []
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        colours.append(page.evaluate("getComputedStyle(document.body).color"))
    assert colours == ["rgb(255, 255, 255)", "rgb(0, 0, 0)"]


@pytest.mark.parametrize(
    ("task", "words"),
    [("pruned", "it was pruned"), ("elsewhere", "is not below [refpass] base_uri"), ("small", "passed no data")],
)
def test_what_it_cannot_show_is_explained(task, words, page, site):
    page.goto(data_url(site, task))
    assert words in page.inner_text("body") and "top secret" not in page.content()


@pytest.mark.parametrize(("user", "status"), [(None, 401), ("outsider", 403)])
def test_it_needs_the_permission_to_read_the_dags_xcoms(user, status, browser, site):
    with signed_in(browser, site[0], user) as page:
        for query in ("", "?dag_id=other"):
            assert page.goto(data_url(site, "extract") + query).status == status
            assert "order_id" not in page.content()
        if user:
            assert page.goto(data_url(site, "small").replace("/orders/", "/other/")).status == 200


def test_it_can_be_switched_off():
    code = "from refpass.airflow.plugin import RefpassPlugin as p; print(p.fastapi_apps + p.external_views)"
    assert airflow.command("python", "-c", code, env={"AIRFLOW__REFPASS__DATA_PAGE": "False"}).stdout.endswith("[]\n")
