"""The verdict on each table, after real runs."""

import random
from datetime import UTC, datetime, time, timedelta

import pytest

from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop
from tests.catalogue.nights import CHAIN, POSITIVE, TODAY, WAIVER, ago, night, verdicts
from tests.catalogue.test_command import NOT_NULL, tables_of
from tests.driver import Site
from tests.helpers import short

pytestmark = pytest.mark.slow
MARTS = ("clean", "joined", "shown", "report", "daily", "lowest", "apart")
FURTHER = [
    pytest.param(each, seed, marks=pytest.mark.long) for each in ("raw/prices", "marts/daily") for seed in range(2, 8)
]


def words(folder):
    return {name: each.word for name, each in verdicts(folder).items()}


def causes(trust):
    return [(each.kind, short(each.node)) for each in trust.causes]


def test_waived_rows_leave_a_table_with_its_next_build_and_a_partition_with_a_backfill(folder):
    night(folder.write(CHAIN), ago(1), -6900, **WAIVER)
    night(folder, TODAY, 6900, select=["+clean"])
    assert {name for name, each in verdicts(folder).items() if ("waived", "suite:raw.prices") in causes(each)} == {
        *("joined", "shown", "report", "daily", "lowest")
    }
    night(folder, TODAY)
    assert {name for name, word in words(folder).items() if word == "Waived failure"} == {"daily", "lowest"}
    night(folder, ago(1), last=ago(1), select=["daily"])
    night(folder, TODAY)
    assert set(words(folder).values()) == {"Current", "Ready"}


@pytest.mark.parametrize("how", ["waived", "snoozed", "only a warning"])
def test_a_failure_from_before_the_sites_dates_is_a_note_on_the_marts_that_keep_its_rows(folder, how):
    extra = {"snoozed": f", snooze: {{until: {ago(40)}, reason: known}}", "only a warning": ", severity: warning"}
    folder.write(CHAIN | {"expectations/raw/prices.yml": f"expectations:\n- {{{POSITIVE}{extra.get(how, '')}}}"})
    night(folder.settings("catch_up_days = 0"), ago(40), -6900, **(WAIVER if how == "waived" else {}))
    night(folder, TODAY, 6900)

    def noted():
        words = f"the suite of raw.prices failed for {ago(40)}"
        return {name for name, each in verdicts(folder).items() if any(words in note for note in each.notes)}

    assert noted() == (set() if how == "only a warning" else {"daily", "lowest"})
    night(folder, ago(40), last=ago(40), select=["daily"])
    assert noted() <= {"lowest"}
    night(folder, TODAY)
    assert noted() == set()


@pytest.mark.parametrize("seed", [0, 1])
def test_no_mart_with_a_bad_price_is_green_and_no_table_stays_amber_without_one(folder, seed):
    rng, seen = random.Random(seed), set()
    night(folder.write(CHAIN).settings(f"skip_unchanged = {'true' if seed else 'false'}"), ago(1), 5)
    for step in range(8):
        price, select = rng.choice([-5, -6, 7, 8]), rng.choice([[], [], ["+clean"], ["+joined"], ["+daily"]])
        summary = night(folder, ago(step < 4), price, select=select, **rng.choice([WAIVER, WAIVER, {}]))
        with folder.warehouse() as warehouse:
            lowest = {
                name: warehouse.query(Query(f"SELECT MIN(price) FROM `shop-prod.marts.{name}`"), Stop())
                for name in MARTS
            }
        found = verdicts(folder)
        for name in MARTS:
            is_bad, is_blamed = lowest[name].values[0][0] < 0, ("waived", "suite:raw.prices") in causes(found[name])
            assert is_blamed == is_bad, (step, name, summary.result)
            assert found[name].is_in_trouble or not is_bad
            seen.add(is_bad)
    assert seen == {True, False}


BY_DAY = "mode: partition\npartition_by: day\nrestate: always"
DATED = {
    "sql/daily.sql": "SELECT day, MIN(price) AS price FROM raw.prices WHERE day = @run_date GROUP BY day",
    "sql/daily.yml": BY_DAY,
    "sql/shown.sql": "CREATE VIEW marts.shown AS SELECT day, price FROM marts.daily",
    "sql/rolling.sql": "SELECT @run_date AS day, MIN(price) AS price FROM marts.shown WHERE day BETWEEN @run_date - 1 AND @run_date",
    "sql/rolling.yml": BY_DAY,
    "sql/latest.sql": "SELECT MIN(price) AS price FROM raw.prices WHERE day = @run_date",
    "sql/lowest.sql": "SELECT MIN(price) AS price FROM marts.rolling",
}


def with_prices(folder, prices):
    return folder.write({"data/raw/prices.csv": "day,price\n" + "".join(f"{day},{n}\n" for day, n in prices.items())})


@pytest.mark.parametrize(("guarded", "seed"), [("raw/prices", 0), ("marts/daily", 1), *FURTHER])
def test_a_waived_day_marks_just_the_marts_that_hold_it_through_corrections_and_undos(folder, guarded, seed):
    suite = f"date_column: day\nexpectations: [{{{POSITIVE}}}]"
    folder.write(DATED | {f"expectations/{guarded}.yml": suite})
    rng, prices, seen = random.Random(seed), {}, set()
    waiver = {"waive": [f"suite:{guarded.replace('/', '.')}"], "reason": "Known"}
    names = ["daily", "shown", "rolling", "lowest", *(["latest"] if guarded == "raw/prices" else [])]

    def check(step):
        found = verdicts(folder)
        for name in names:
            ((lowest,),) = folder.rows(f"SELECT MIN(price) FROM marts.{name}")
            assert any(each.kind == "waived" for each in found[name].causes) == (lowest < 0), (step, name, prices)
            seen.add(lowest < 0)

    for back in reversed(range(6)):
        prices[ago(back)] = {5: 1, 4: -1}.get(back) or rng.choice([-1, 2, 3])
        if back < 4 and rng.random() < 0.4:
            prices[rng.choice(list(prices))] = -2
        night(with_prices(folder, prices), ago(back), **waiver)
        check(f"the night of {ago(back)}")
        if (bad := [day for day in prices if prices[day] < 0]) and rng.random() < 0.6:
            prices[day := rng.choice(bad)] = 9
            night(with_prices(folder, prices), day, last=day, select=["raw.prices+"], **waiver)
            check(f"the backfill of {day}")
            if rng.random() < 0.5:
                assert folder.cli("undo", "--select", rng.choice(["daily", "rolling"])).code == 0
                check("the undo")
    assert seen == {True, False}


def test_old_dates_that_were_built_from_newly_waived_rows_keep_the_mark(folder):
    night(folder.write(CHAIN).settings("catch_up_days = 0"), TODAY, -5, **WAIVER)
    night(folder, ago(40), last=ago(40), select=["daily"])
    night(folder, TODAY, 5)
    assert ("waived", "suite:raw.prices") in causes(verdicts(folder)["daily"])
    night(folder, ago(40), last=ago(40), select=["daily"])
    assert ("waived", "suite:raw.prices") not in causes(verdicts(folder)["daily"])


def test_an_old_date_may_have_had_its_source_waived_too(folder):
    folder.write(CHAIN | {"sql/_sources.yml": "raw.prices: {ready: {query: SELECT FALSE}}"})
    night(folder, ago(40), -5, waive=["raw.prices", "suite:raw.prices"], reason="Known")
    night(folder.settings("catch_up_days = 0"), TODAY, select=["apart"])
    assert [each for each in verdicts(folder)["daily"].notes if "older rows" in each] == [
        f"It still rests on older rows: the suite of raw.prices failed for {ago(40)}, and was waived. Reason: Known"
    ]


def test_a_waived_suite_may_outlive_its_mart(folder):
    folder.write(CHAIN | {"expectations/marts/apart.yml": f"expectations: [{{{POSITIVE}}}]"})
    night(folder.write({"sql/apart.sql": "SELECT -1 AS price"}), TODAY, 5, waive=["suite:marts.apart"], reason="Known")
    (folder.root / "sql/apart.sql").unlink()
    assert words(folder)["report"] == "Current"


def test_a_mart_that_reads_itself_does_not_inherit_the_mark_of_the_date_that_it_replaces(folder):
    known = "price NOT IN (SELECT price FROM marts.firsts)"
    folder.write({"sql/firsts.sql": f"SELECT day, price FROM raw.prices WHERE day = @run_date AND {known}"})
    folder.write({"sql/firsts.yml": BY_DAY, "expectations/raw/prices.yml": f"expectations: [{{{POSITIVE}}}]"})
    night(with_prices(folder, {TODAY: -1}), TODAY, **WAIVER)
    assert words(folder)["firsts"] == "Waived failure"
    night(with_prices(folder, {TODAY: 1}), TODAY)
    assert words(folder)["firsts"] == "Current"


def test_a_renamed_mart_keeps_its_mark(folder):
    suite = f"expectations: [{{{POSITIVE}}}]"
    daily = {"sql/daily.sql": DATED["sql/daily.sql"], "sql/daily.yml": BY_DAY, "expectations/marts/daily.yml": suite}
    prices = {ago(1): -1, TODAY: 2}
    night(with_prices(folder.write(daily), prices), ago(1), waive=["suite:marts.daily"], reason="Known")
    for path in daily:
        (folder.root / path).rename(folder.root / path.replace("daily", "days"))
    night(folder.write({"sql/days.yml": f"{BY_DAY}\nrenamed_from: marts.daily"}), TODAY)
    assert words(folder)["days"] == "Waived failure"


@pytest.mark.parametrize(
    ("then", "word"),
    [(f"snooze: {{until: {TODAY}, reason: known}}", "Snoozed failure"), ("severity: warning", "Current")],
)
def test_whether_a_failure_was_snoozed_does_not_depend_on_todays_suite(folder, then, word):
    night(folder.write(CHAIN | {"expectations/raw/prices.yml": f"expectations: [{{{POSITIVE}, {then}}}]"}), TODAY, -5)
    for now in (POSITIVE, "type: expect_column_values_to_not_be_null, kwargs: {column: sku}"):
        assert words(folder.write({"expectations/raw/prices.yml": f"expectations: [{{{now}}}]"}))["report"] == word


def test_a_mart_is_in_doubt_while_a_validation_query_that_reads_it_fails(folder):
    check = {
        "expectations/_checks/c.sql": "FROM marts.daily",
        "expectations/_checks/c.yml": f"expectations: [{{{POSITIVE}}}]",
    }
    night(with_prices(folder.write(DATED | check), {TODAY: -1}), TODAY)
    assert (words(folder)["daily"], words(folder)["latest"]) == ("In doubt", "Current")
    assert causes(verdicts(folder)["daily"]) == [("failed", "check:c")]
    night(folder, TODAY, waive=["check:c"], reason="Known")
    assert words(folder)["daily"] == "Waived failure"
    night(with_prices(folder, {TODAY: 1}), TODAY)
    assert words(folder)["daily"] == "Current"


def test_a_suite_that_checks_one_date_is_not_cleared_by_the_next(folder):
    rows = f"day,price\n{ago(1)},-1\n"
    folder.write({"data/raw/prices.csv": rows, "sql/all.sql": "SELECT MIN(price) AS price FROM raw.prices"})
    folder.write({"expectations/raw/prices.yml": f"date_column: day\nexpectations: [{{{POSITIVE}}}]"})
    night(folder, ago(1), **WAIVER)
    assert night(folder.write({"data/raw/prices.csv": f"{rows}{TODAY},5\n"}), TODAY).result == "succeeded"
    assert words(folder) == {"raw.prices": "Waived failure", "all": "Waived failure"}


def test_a_marts_own_failure_is_named_below_it_and_so_is_one_of_a_past_date(folder):
    night(folder.write(CHAIN | {"sql/daily.yml": "mode: partition\npartition_by: day"}), ago(2), 5)
    folder.write({"sql/clean.sql": "SELECT sku, IF(price = 6, ERROR('no'), price) AS price FROM raw.prices"})
    night(folder, ago(1), 6)
    found = verdicts(folder)
    assert (found["clean"].word, found["report"].word, found["apart"].word) == ("Build failed", "Held back", "Current")
    assert causes(found["report"]) == [("failed", "clean")]
    assert found["report"].holds == found["shown"].holds == ago(2)

    night(folder, TODAY, 7)
    found = verdicts(folder)
    assert (found["report"].word, found["daily"].word, found["lowest"].word) == ("Current", "Stale", "Stale")
    assert [(short(each.node), each.words) for each in found["lowest"].causes] == [("clean", f"failed for {ago(1)}.")]


def test_a_late_source_that_is_waived_or_optional_marks_its_readers_until_it_comes(folder):
    late = "raw.prices: {ready: {query: 'SELECT MAX(price) > 100 FROM raw.prices'}}"
    folder.write(CHAIN | {"sql/_sources.yml": late})
    night(folder, TODAY, 5)
    assert (words(folder)["raw.prices"], words(folder)["report"]) == ("Not ready", "Held back")
    night(folder, TODAY, waive=["raw.prices"], reason="The feed is down")
    assert words(folder)["report"] == "Source was late"
    night(folder, TODAY, 500)
    assert set(words(folder).values()) == {"Current", "Ready"}

    night(folder.write({"sql/_sources.yml": late.replace("{ready", "{optional: true, ready")}), TODAY, 5)
    assert (words(folder)["raw.prices"], words(folder)["report"]) == ("Source was late", "Source was late")
    night(folder, TODAY, 500)
    night(folder, TODAY, resume=True)
    assert set(words(folder).values()) == {"Current", "Ready"}


@pytest.mark.calendar
@pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
def test_in_production_the_site_says_what_status_says_when_a_run_never_started(bench, monkeypatch):
    def site_and_status(day):
        monkeypatch.setattr("martflow.run.stored.now", lambda: datetime.combine(day, time(3), UTC))  # Noon in Tokyo.
        assert bench.folder.cli("docs", "--target", "prod").code == 0
        status = bench.folder.cli("status", "--target", "prod", "--json").json["marts"][f"{site.prefix}m"]
        return tables_of(folder)[f"{bench.dataset}.m"]["badge"][0], status["state"]

    day, folder = ago(1), bench.folder.root / ".martflow/docs"
    site = Site(bench).load("t", [(day, 1, 2)]).marts(m=("SELECT NULLIF(n, 2) AS n FROM raw.t", "deadline: '07:00'"))
    bench.folder.write({f"expectations/{bench.dataset}/m.yml": NOT_NULL})
    site.run(day, waive=[f"suite:{bench.dataset}.m"], reason="Known")
    assert site_and_status(day) == ("Waived failure", "current")
    assert site_and_status(day + timedelta(days=1)) == ("Overdue", "stale")
    page = (folder / f"tables/{bench.dataset}.m.html").read_text()
    assert f"No run has been started for <time>{TODAY}</time>." in page
    assert f"expectations/{bench.dataset}/m.yml:1" in page
    assert ',missed"' in (folder / "health.html").read_text()
