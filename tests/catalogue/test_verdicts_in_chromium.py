"""Verdicts, what a column touches, the owners' pages and the history, as a person meets them in Chromium."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from martflow.project.project import load_project
from martflow.review.impact import find_origin, impact
from martflow.review.sources import LocalSources
from tests.catalogue.nights import CHAIN, POSITIVE, TODAY, WAIVER, ago, night
from tests.helpers import REPOSITORY
from tests.review.tables import CASES, with_sources

pytestmark = pytest.mark.slow


@pytest.fixture
def visit(tab, folder):
    """Writes the site if asked to, and opens a page of it."""
    home = f"{(folder.root / '.martflow/docs').as_uri()}/"

    def visit(address, writes=False):
        if writes:
            assert "Wrote the catalogue" in folder.cli("docs").stdout
        tab.goto("about:blank")
        tab.goto(home + address)
        return tab

    tab.faults, tab.asked = [], []
    tab.set_viewport_size({"width": 1240, "height": 800})
    yield visit
    assert tab.faults == []
    assert [url for url in tab.asked if not url.startswith(home)] == []


def texts(page, selector):
    return [" ".join(each.split()) for each in page.locator(f"{selector} >> visible=true").all_inner_texts()]


def word_everywhere(visit, name):
    """The verdict on its own page, in its box of the lineage, in the list of tables and on Health."""
    page = visit(f"tables/{name}.html")
    found = {*texts(page, "#verdict .word"), *texts(page, "#graph [aria-current] em")}
    assert "Current" not in page.locator("main").inner_text()
    found.add(visit(f"index.html?q={name}").locator("#found .badge").first.inner_text())
    row = visit("health.html").locator(
        f"#trouble tr:has(td:first-child:text-is('{name}'), td:first-child a:text-is('{name}'))"
    )
    return found | {row.locator(".badge").inner_text()}


def test_a_waiver_far_up_is_the_reports_verdict_with_a_link_to_what_was_observed(folder, visit):
    night(folder.write(CHAIN), TODAY, -6900, **WAIVER)
    page = visit("tables/marts.report.html", writes=True)
    assert texts(page, "#verdict .holds") == [f"Holds {TODAY}"]
    assert texts(page, "#verdict li p") == [
        f"The suite of raw.prices failed for {TODAY}, and was waived. Ask merchandising.",
        "price values must be greater than or equal to 1. expectations/raw/prices.yml:3",
        "Reason: A typo in the ERP",
    ]
    page.locator("#verdict").get_by_role("link", name="raw.prices").click()
    expect(page.locator("#results h3")).to_contain_text(f"{TODAY}: Failed, and waived")
    assert word_everywhere(visit, "marts.report") == {"Waived failure"}
    assert texts(visit("tables/marts.apart.html"), "#verdict .word") == ["Current"]


def test_a_snooze_reaches_the_report_and_is_judged_by_the_date_of_the_site(folder, visit):
    def snoozed_until(day):
        suite = f"expectations:\n- {{{POSITIVE}, snooze: {{until: {day}, reason: Moving house}}}}"
        return folder.write(CHAIN | {"expectations/raw/prices.yml": suite})

    night(snoozed_until(ago(4)), ago(5), -6900)
    page = visit("health.html", writes=True)
    assert texts(page, "#exceptions tbody .badge") == ["In force"]
    expect(page.locator("#exceptions")).to_contain_text(f"Snoozed through {ago(4)}")

    night(snoozed_until(TODAY), TODAY)
    expect(visit("tables/marts.report.html", writes=True).locator("#verdict")).to_contain_text("Reason: Moving house")
    assert word_everywhere(visit, "marts.report") == {"Snoozed failure"}


def test_a_run_that_never_started_makes_marts_overdue_and_misses_the_deadline(folder, visit):
    folder.write(CHAIN | {"sql/report.yml": "deadline: '00:00'"}).settings("run_date_offset = -1")
    night(folder, ago(2), 5)
    page = visit("tables/marts.report.html", writes=True)
    assert texts(page, "#verdict .holds, #verdict li") == [f"Holds {ago(2)}", f"No run has been started for {ago(1)}."]
    assert word_everywhere(visit, "marts.report") == {"Overdue"}
    expect(page.get_by_role("group", name="marts.report").get_by_label(f"{ago(1)}: Not published")).to_be_visible()
    assert texts(visit("tables/marts.apart.html"), "#verdict .word") == ["Overdue"]


def test_a_site_that_was_not_written_again_says_how_old_it_is(folder, visit, monkeypatch):
    monkeypatch.setattr("martflow.run.stored.now", lambda: datetime.now(UTC) - timedelta(days=3))
    folder.marts(m="SELECT 1 AS n")
    expect(visit("tables/marts.m.html", writes=True).locator(".banner")).to_contain_text("written 3 days ago")


def test_a_failure_after_a_good_run_of_the_same_date_stands_beside_no_current(folder, visit):
    night(folder.write(CHAIN | {"expectations/marts/joined.yml": f"expectations: [{{{POSITIVE}}}]"}), TODAY, 5)
    night(folder.marts(joined="SELECT sku, -price AS price FROM marts.clean"), TODAY)
    page = visit("tables/marts.report.html", writes=True)
    assert texts(page, "#verdict li p")[0] == f"The suite of marts.joined failed for {TODAY}."
    assert word_everywhere(visit, "marts.report") == {"Held back"}
    assert word_everywhere(visit, "marts.joined") == {"Validation failed"}


def test_every_attempt_of_a_date_stays_and_so_does_its_waiver(folder, visit):
    folder.write(CHAIN).settings("skip_unchanged = true")
    for price, asked in ((-1, {}), (-1, WAIVER), (-2, {})):
        night(folder, ago(1), price, **asked)
    night(folder, TODAY, 5, select=["+clean"])
    page = visit(f"tables/raw.prices.html#on={ago(1)}", writes=True)
    headings = [each.partition(" Ended")[0] for each in texts(page, "#results h3")]
    assert headings == [f"{ago(1)}: Failed", "Before that: Failed, and waived", "Before that: Failed"]
    expect(page.locator("#results .note")).to_contain_text("A typo in the ERP")
    assert texts(visit("health.html"), "#exceptions tbody .badge") == ["In force"]

    night(folder, ago(1))
    night(folder, TODAY)
    page = visit("health.html", writes=True)
    assert texts(page, "#exceptions tbody .badge") == ["Passed since"]
    expect(page.get_by_role("group", name="raw.prices").get_by_label(f"{ago(1)}: Failed, then passed")).to_be_visible()


def test_an_owner_sees_their_marts_their_gaps_and_their_failed_expectations_and_lists_narrow_to_them(folder, visit):
    bounds = "- {type: expect_column_values_to_be_between, kwargs: {column: price, max_value: %d}, severity: warning}\n"
    shared = f"applies_to: [marts.joined]\nowner: Quality\nexpectations:\n{bounds % 900}{bounds % 50}"
    used_by = "used_by: {name: Board, url: 'https://bi.example.com/1', owner: quality}"
    owned = {"sql/joined.yml": "owner: Finance", "sql/lowest.yml": f"owner: finance\n{used_by}"}
    folder.write(CHAIN | owned | {"expectations/_shared/cheap.yml": shared})
    night(folder, ago(1), 5)
    night(folder, TODAY, -6900)

    page = visit("tables/raw.prices.html", writes=True)
    page.locator(".facts").get_by_role("link", name="merchandising").click()
    assert page.url.endswith("/owners/merchandising.html")
    assert texts(page, "#failed .place") == ["expectations/raw/prices.yml:3"]
    assert "-6900" not in page.content()
    page = visit("owners/quality.html")
    assert texts(page, "#failed .place") == ["expectations/_shared/cheap.yml:5"]
    assert texts(page, "#readers tbody td")[:3] == ["Board", "marts.lowest", "Held back"]
    page = visit("owners/finance.html")
    seconds = [float(each.get_attribute("data-sort")) for each in page.locator("#tables tbody td:nth-child(4)").all()]
    assert len(seconds) == 3
    assert seconds == sorted(seconds, reverse=True)
    assert sorted(texts(page, "#unguarded a.name")) == ["marts.lowest", "marts.report"]

    page.set_viewport_size({"width": 360, "height": 700})
    for link, section in (("Health", "#trouble"), ("Cost", "#tables")):
        visit("owners/finance.html").locator(".lead").get_by_role("link", name=link).click()
        for order in (sorted, lambda names: sorted(names, reverse=True)):
            page.locator(section).get_by_role("button", name="Table").click()
            assert texts(page, f"{section} td:first-child") == order(["marts.joined", "marts.lowest", "marts.report"])
    visit("health.html").get_by_label("Owner", exact=True).select_option("merchandising")
    page.reload()
    assert texts(page, "#trouble td:first-child") == ["raw.prices"]
    assert texts(page, ".tile")[:2] == ["1 failing", "0 late or in doubt"]


LISTS_OF_A_PAGE = """() => Object.fromEntries([null, ...table.columns].map((column) => {
    column ? showColumnPath(column) : showTableLineage(table, null);
    const card = document.querySelector("#touches > *");
    card.dispatchEvent(new Event("toggle"));
    const rows = [...card.querySelectorAll(".marts tbody tr")].map((row) => [...row.cells].map((cell) => cell.textContent));
    return [column ? `${table.name}.${column.name}` : table.name, rows];
}))"""


def row_of(affected, column):
    settings, names = affected.mart.settings, ", ".join(affected.columns or ["its rows"])
    cells = [affected.mart.label, settings.owner or "No owner", settings.deadline or ""]
    return [*cells, f"cannot tell: {affected.doubt}" if affected.doubt else names] if column else cells


def assert_the_lists_are_those_of_impact(folder, visit, wanted):
    """Returns how many marts each column touches."""
    project, counts = load_project(folder.root, keep_trees=True), {}
    files = visit("index.html", writes=True).evaluate(
        "Object.fromEntries(TABLES.map((each) => [each.name, each.file]))"
    )
    with LocalSources(project) as sources:
        for node in wanted(project):
            for name, rows in visit(f"tables/{files[project.label(node)]}").evaluate(LISTS_OF_A_PAGE).items():
                table, column = (
                    find_origin(project, name) if name != project.label(node) else (project.tables[node], ())
                )
                listed = [row_of(each, column) for each in impact(project, table, column, sources.shape_of)]
                assert rows == listed, name
                counts[name] = len(rows)
    return counts


def test_for_every_column_of_the_shop_the_list_is_that_of_impact(folder, visit):
    for name in ("sql", "data"):
        shutil.copytree(REPOSITORY / name, folder.root / name, dirs_exist_ok=True)
    counts = assert_the_lists_are_those_of_impact(folder, visit, lambda project: project.tables)
    assert len(counts) > 100
    assert (counts["raw.orders.items.unit_price"], counts["raw.orders.status"]) == (13, 15)

    page = visit("tables/raw.orders.html")
    page.get_by_role("row", name="status STRING").get_by_role("link", name="15 marts").click()
    expect(page.locator("#touches summary")).to_have_text("A change to raw.orders.status can change 15 marts.")
    assert "sales-analytics 3" in texts(page, "#touches .owners .tag")


def test_the_lists_agree_on_what_cannot_be_followed_too(folder, visit):
    with_sources(folder).marts(**{f"m{n}": sql for n, sql in enumerate(CASES["reached"][-8:])})
    folder.marts(opaque="SELECT 1 AS n", broken="SELECT a,, FROM raw.t", below="SELECT n FROM marts.opaque")
    folder.marts(one="SELECT 1 AS n FROM raw.t, marts.two", two="SELECT n FROM marts.one")
    folder.marts(shards="SELECT a FROM `raw.events_*`", shard="SELECT a FROM raw.events_20250310")
    folder.write({"sql/opaque.yml": "parse: false\ndepends_on: [raw.t]"})
    counts = assert_the_lists_are_those_of_impact(folder, visit, lambda project: project.sources)
    assert (counts["raw.t.a"], counts["raw.events_20250310.a"]) == (13, 2)
