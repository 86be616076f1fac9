"""One site, written from three real nights, in headless Chromium. A console error or an outside request fails a test."""

import random
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from martflow.planning.request import Request
from martflow.warehouse.connect import open_warehouse
from tests.driver import Driven
from tests.helpers import Folder

HOSTILE = '</script><img src="http://127.0.0.1:1/x" onerror="console.error(1)">&amp;{{7*7}}'
NIGHTS = [datetime.now(UTC).date() - timedelta(days=back) for back in (2, 1, 0)]
POSITIVE = "{type: expect_column_values_to_be_between, kwargs: {column: yen, min_value: 0}}"
SECRETS = (
    "expectations:\n- {type: expect_column_max_to_be_between, kwargs: {column: pay, max_value: 5}, severity: warning}\n"
    "- {type: expect_column_values_to_be_in_set, kwargs: {column: name, value_set: [x]}, severity: warning}\n"
)
LONG = "regions_of_the_whole_country_with_codes"
FILES = {
    "data/raw/people.csv": "name,pay\nKumiko,7654321\n",
    "sql/_sources.yml": "raw.orders: {owner: platform, columns: {yen: {description: What the customer paid}}}",
    "sql/udf/taxed.sql": "CREATE FUNCTION udf.taxed(yen INT64) AS (yen * 1.1)",
    "sql/clean.sql": "SELECT shop, yen AS amount FROM raw.orders",
    "sql/sales.sql": "SELECT shop, SUM(udf.taxed(amount)) AS gross FROM marts.clean GROUP BY shop",
    "sql/sales.yml": "owner: finance\ntags: [monthly]\ndeadline: '00:00+6d'\ndescription: 店舗ごとのセールス\ncolumns: {gross: {description: Takings with consumption tax}}",
    "sql/takings.sql": "SELECT SUM(udf.taxed(yen)) AS total, shop FROM raw.orders GROUP BY shop",
    "sql/staff.sql": "SELECT name FROM raw.people",
    "sql/staff.yml": "description: Who serves a Customer in each Café, by category",
    f"sql/{LONG}_v2.csv": "code,region\n1,Hokuriku\n",
    f"sql/{LONG}_v3.sql": f"SELECT code FROM marts.{LONG}_v2",
    "sql/売上 Report.sql": f"SELECT '{HOSTILE}' AS `<b>`",
    "sql/売上 Report.yml": f"description: '{HOSTILE}'\nowner: '{HOSTILE}'\ntags: ['{HOSTILE}']\nused_by: [{{name: '{HOSTILE}', url: 'https://bi.example.com/\"><b>'}}]\ncolumns: {{<b>: {{description: '{HOSTILE}'}}}}",
    **{f"sql/fan/f{n}.sql": f"SELECT gross + {n + 1} AS n FROM marts.sales" for n in range(9)},
    "expectations/raw/orders.yml": f"expectations:\n- {POSITIVE}\n- {{type: expect_table_row_count_to_equal, kwargs: {{value: 2}}, snooze: {{until: 2999-01-01, reason: Moving house}}}}",
    "expectations/raw/people.yml": SECRETS,
    "expectations/marts/staff.yml": "expectations: [{type: expect_column_values_to_not_be_null, kwargs: {column: name}}]",
    "expectations/_checks/total.sql": "SELECT SUM(amount) AS yen FROM marts.clean",
    "expectations/_checks/total.yml": f"guards: [marts.sales]\nexpectations: [{POSITIVE}]",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The first night passes, the second is waived, and the third fails. Then samples are turned off for raw.people."""
    folder = Folder(tmp_path_factory.mktemp("catalogue")).settings("skip_unchanged = true\nsamples = true").write(FILES)
    opener = SimpleNamespace(connect=lambda project, target, hook: closing(open_warehouse(project, target)))
    waiver = {"waive": ["suite:raw.orders"], "reason": HOSTILE, "waived_by": "a test"}
    for night, yen, asked in zip(NIGHTS, (5, -1, -42), ({}, waiver, {}), strict=True):
        folder.write({"data/raw/orders.csv": f"shop,yen\n1,100\n2,{yen}\n"})
        Driven(opener, Request(root=folder.root, first=night, **asked), random.Random(0)).finish()
    assert "Kumiko" in folder.cli("history", "raw.people", "--json").stdout
    folder.write({"expectations/raw/people.yml": f"samples: false\n{SECRETS}", "sql/broken.sql": "SELECT FROM"})
    result = folder.cli("docs", "--json")
    assert (result.code, {error["path"] for error in result.json["errors"]}) == (1, {"sql/broken.sql"})
    return folder.root / ".martflow/docs"


@pytest.fixture
def page(tab, site):
    tab.home, tab.faults, tab.asked = f"{site.as_uri()}/", [], []
    tab.goto(f"{tab.home}index.html")
    yield tab
    assert tab.faults == []
    assert [url for url in tab.asked if not url.startswith((tab.home, f"{site.as_uri()}/"))] == []


def found(page, query):
    page.get_by_role("searchbox").fill(query)
    return page.locator("#found a.name").all_inner_texts()


def test_find_a_mart_by_a_columns_description_and_follow_the_column_to_its_source(page):
    assert found(page, "consumption TAX") == ["marts.sales"]
    page.get_by_role("link", name="gross").click()
    expect(page.locator("#sources")).to_have_text("It goes back to raw.orders.yen.")
    assert page.locator("#graph .node span").all_inner_texts()[:3] == ["yen", "amount", "gross"]

    page.locator("#graph").get_by_role("link", name="amount").click()
    expect(page.get_by_role("row", name="amount")).to_contain_text(
        "INT64What the customer paid inheritedUnchanged from raw.orders.yen"
    )
    page.locator("#sources").get_by_role("link", name="yen").click()
    expect(page.locator("h1")).to_have_text("raw.orders")
    expect(page.locator("#path")).to_contain_text("raw.orders.yen INT64 What the customer paid")


def test_search_finds_names_owners_tags_and_japanese_and_keeps_its_address(page):
    assert found(page, "sales")[0] == "marts.sales"
    assert found(page, "customer paid") == ["marts.clean", "raw.orders"]
    for query in ("finance", "monthly", "店舗", "店舗セールス", "ｾｰﾙｽ", "せーるす　ＧＲＯＳＳ"):
        assert found(page, query) == ["marts.sales"], query
    assert found(page, "店舗 nowhere") == []
    found(page, "paid")
    page.get_by_label("Owner").select_option("platform")
    page.reload()
    expect(page.locator("#found a.name")).to_have_text(["raw.orders"])


def test_search_ignores_plurals_accents_and_quotes(page):
    for query in ("customers cafe", "CAFÉS", '"café"', "'categories'", "“each cafe”", "`staff`"):
        assert found(page, query) == ["marts.staff"], query
    assert found(page, '"cafe each"') == []


@pytest.mark.slow
def test_an_address_that_names_nothing_says_so_and_shows_nothing_else(page):
    for address, place, words, rows in (
        ("index.html?owner=nobody", "#count", "The project has no owner “nobody”.", "#found li"),
        ("health.html?owner=nobody", "[role=status]", "The project has no owner “nobody”.", "tbody tr:visible"),
        ("tables/raw.orders.html#on=1999-01-01", "#results", "no result for “1999-01-01”.", "#results table"),
        ("tables/marts.clean.html#on=x", "#guards", "no result for “x”.", "#results"),
        ("tables/marts.clean.html#column=x", "#path", "no column “x”", "#sources"),
    ):
        page.goto(page.home + address)
        expect(page.locator(place)).to_contain_text(words)
        assert page.locator(rows).count() == 0, address


def test_a_seed_has_a_page_without_its_rows_and_a_box_has_room_for_its_whole_name(page):
    page.goto(f"{page.home}tables/marts.{LONG}_v2.html")
    expect(page.locator(".facts")).to_contain_text(f"sql/{LONG}_v2.csv")
    expect(page.get_by_role("row", name="code")).to_have_text("codeINT641 mart")
    assert "Hokuriku" not in page.content()
    names = page.locator("#graph .node span")
    assert names.all_inner_texts() == [f"{LONG}_v2", f"{LONG}_v3"]
    assert names.evaluate_all("(names) => names.every((each) => each.scrollWidth <= each.clientWidth)")


def test_reach_a_failed_validations_observed_value_from_the_health_page(page):
    page.get_by_role("link", name="Health").click()
    page.get_by_role("group", name="raw.orders").get_by_label(f"{NIGHTS[2]}: Failed").click()
    expect(page.locator("#results").get_by_role("row", name="Failed")).to_contain_text("1 of 2 rows unexpected (50%)")
    expect(page.locator("#results")).to_contain_text("such as: -42")
    expect(page.locator("#results h3")).to_be_in_viewport()
    page.get_by_label(f"{NIGHTS[1]}: Failed, and waived").click()
    expect(page.locator("#results .note")).to_have_text(f"Waived by a test: {HOSTILE}")


def test_health_cost_and_look_alikes_say_what_the_nights_and_the_files_hold(page):
    def names(section):
        return page.locator(f"{section} a.name").all_inner_texts()

    page.goto(f"{page.home}health.html")
    assert names("#validations")[0] == "raw.orders"
    assert page.get_by_role("group", name="marts.staff").get_by_label("Unchanged since it passed").count() == 2
    assert {"marts.clean", "marts.sales"} <= set(names("#trouble")) - {"marts.staff"}
    expect(page.locator("#exceptions tbody tr")).to_contain_text(["Moving house", f"Waived for {NIGHTS[1]}"])
    assert names("#unguarded table")[:2] == [f"marts.{LONG}_v2", "marts.broken"]
    assert names("#unguarded table")[-1] == "marts.takings"
    expect(page.locator("#deadlines h2")).to_contain_text("2 met, 0 missed")
    page.goto(f"{page.home}cost.html")
    expect(page.locator("#tables").get_by_role("row", name="finance")).to_contain_text("marts.sales")
    page.goto(f"{page.home}look-alikes.html")
    assert names("main") == ["marts.sales", "marts.takings"]


def test_a_marts_page_says_whether_to_trust_it_and_its_lineage_grows_on_request(page):
    page.goto(f"{page.home}tables/marts.sales.html")
    expect(page.locator("#verdict .headline")).to_contain_text(f"Held back Holds {NIGHTS[1]}")
    expect(page.locator("#verdict li")).to_contain_text(
        [
            f"raw.orders failed for {NIGHTS[2]}.",
            f"raw.orders failed for {NIGHTS[1]}, and was waived.",
            f"marts.sales lacks {NIGHTS[2]}.",
        ]
    )
    expect(page.locator("#guards")).to_contain_text("these must pass: check:total.")
    assert page.locator("#sql").inner_text() == FILES["sql/sales.sql"]
    assert page.locator("#sql .k").all_inner_texts()[:2] == ["SELECT", "AS"]
    assert page.locator(".plot", has_text="Rows").locator("i").count() == 2
    assert page.locator("#graph .node").count() == 11
    page.get_by_role("button", name="Show more of what uses sales").click()
    assert (page.locator("#graph .node").count(), page.locator("#graph button").count()) == (13, 0)
    page.locator("#graph").get_by_role("link", name="taxed").click()
    expect(page.locator("#sql")).to_have_text(FILES["sql/udf/taxed.sql"])


def test_the_keyboard_alone_gets_from_a_search_to_a_mart_and_along_its_days(page):
    page.goto(f"{page.home}cost.html")
    page.keyboard.type("/orders\n")
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.locator("#count")).to_have_text("1 result")
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#results h3")).to_contain_text(f"{NIGHTS[2]}: Failed")
    page.locator("#columns a").last.focus()
    for key in ("Tab", "ArrowLeft", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#results h3")).to_contain_text(f"{NIGHTS[0]}: Passed")


def test_users_text_stays_text(page):
    assert found(page, "onerror") == ["marts.売上 Report"]
    page.locator("#found a.name").click()
    for place in (".lead", ".facts .quiet", ".facts .tag", ".facts [rel]", "#columns .text", "#sql"):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    page.locator("#columns").get_by_role("link", name="<b>").click()
    expect(page.locator("#path strong")).to_have_text("<b>")
    expect(page.locator("#touches .readers")).to_contain_text(HOSTILE)
    page.locator(".facts .quiet").click()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    page.locator(".lead").get_by_role("link", name="Health").click()
    expect(page.locator("#unguarded a.name:visible")).to_have_text(["marts.売上 Report"])


def test_values_that_were_recorded_stay_out_once_samples_are_off(site):
    everything = "".join(path.read_text("utf-8") for path in site.rglob("*.*"))
    assert ("Kumiko" in everything, "7654321" in everything.replace(",", ""), "-42" in everything) == (
        False,
        False,
        True,
    )
    assert "1 of 1 row" in (site / "tables/raw.people.html").read_text("utf-8")


@pytest.mark.slow
def test_every_page_fits_a_phone_in_the_dark_and_its_links_hold_below_any_folder_of_a_server(page, site):
    quiet = type("Handler", (SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(quiet, directory=site.parent)) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        page.home = f"http://127.0.0.1:{server.server_port}/docs/"
        page.set_viewport_size({"width": 360, "height": 700})
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.emulate_media(color_scheme="dark")
        files, links = {path.relative_to(site).as_posix() for path in site.rglob("*.html")}, set()
        for file in sorted(file for file in files if "/fan." not in file):
            page.goto(page.home + file)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, file
            links |= {
                *page.evaluate(
                    "[...document.links].filter((link) => !link.rel).map((link) => link.origin + link.pathname)"
                )
            }
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
        assert links == {page.home + file for file in files}
        server.shutdown()
