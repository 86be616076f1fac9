"""Ways in which a green run could leave wrong rows. Each must be refused, or be mended, or stay listed."""

from datetime import date

import pytest

from martflow.problems import WarehouseError
from martflow.reporting.pages import summary_page
from martflow.reporting.slack import summary_message
from martflow.warehouse.bigquery.warehouse import BigQueryWarehouse
from tests.driver import Killed
from tests.helpers import on_both, on_duckdb
from tests.model.stories import (
    BY_DAY,
    DAILY,
    POSITIVE,
    ROLLING,
    RUNNING,
    TALLY,
    TODAY,
    backfill,
    built,
    fill_by_hand,
    guard,
    listed,
    load,
    nights,
    numbers,
    on_bigquery,
    outcome,
    repaired,
    stale,
)
from tests.planning.stored import PARTITION, march


@on_both
def test_a_sum_over_a_day_that_came_late_is_told_until_it_is_repaired(site):
    site.setting("catch_up_days = 0").folder.write(BY_DAY)
    site.marts(
        daily=DAILY, rolling=(ROLLING.format("marts.daily"), PARTITION), direct=(ROLLING.format("raw.s"), PARTITION)
    )
    assert nights(load(site, {1: 1, 3: 100}), 1, 2, 3) == ["succeeded", "failed", "succeeded"]
    assert stale(site) == {"daily": [2], "rolling": [2, 3], "direct": [2]}
    resumed = load(site, {1: 1, 2: 10, 3: 100}).run(march(2), resume=True)
    assert resumed.result == "succeeded"
    assert stale(site) == {"rolling": [3], "direct": [3]}
    for text in (summary_page(resumed), str(summary_message(resumed, None))):
        assert "rolling built 2025-03-03 before" in text
        assert "martflow repair --target" in text
    assert repaired(site) == {("rolling", 3), ("direct", 3)}
    assert numbers(site, "rolling") == numbers(site, "direct") == [1, 11, 111]


LOOK_BACKS = {
    "variable": "DECLARE d DATE DEFAULT @run_date; " + ROLLING.format("raw.s").replace("@run_date", "d"),
    "cte": "WITH p AS (SELECT @run_date AS d) SELECT d AS day, SUM(n) AS n FROM raw.s, p WHERE s.day BETWEEN DATE_SUB(d, INTERVAL 2 DAY) AND d GROUP BY d",
    "function": "CREATE TEMP FUNCTION f(d DATE) AS (d - 2); "
    + ROLLING.format("raw.s").replace("@run_date - 2", "f(@run_date)"),
    "joined": "SELECT a.day, SUM(b.n) AS n FROM raw.s a JOIN raw.s b ON b.day BETWEEN a.day - 2 AND a.day WHERE a.day = @run_date GROUP BY 1",
    "windowed": "WITH w AS (SELECT day, SUM(n) OVER (ORDER BY day ROWS 2 PRECEDING) AS n FROM raw.s) SELECT * FROM w WHERE day = @run_date",
    "viewed": "SELECT * FROM marts.moving WHERE day = @run_date",
}


@on_both
def test_a_backfill_reaches_every_date_that_reads_the_corrected_day_however_it_is_written(site):
    # The emulator loses the type of a variable or an argument, and then refuses the subtraction.
    earlier = "DATE(d) - 2" if site.bench.kind == "bigquery" else "d - 2"
    site.marts(**{name: (sql.replace("d - 2", earlier), PARTITION) for name, sql in LOOK_BACKS.items()})
    # A window counts rows and not days, so the SQL does not show how far back it reads.
    site.marts(windowed=(LOOK_BACKS["windowed"], PARTITION + "look_back_days: 2"))
    site.marts(moving=("SELECT day, SUM(n) OVER (ORDER BY day ROWS 2 PRECEDING) AS n FROM raw.s", "mode: view"))
    load(site, {1: 10, 2: 10, 3: 10}).run(march(1), march(3), select=["raw.s+"])
    summary = backfill(load(site, {1: 10, 2: 1000, 3: 10}), 2, 2)
    # No bound can be followed into the view, so its own days are the input, and the third was not named.
    assert listed(site) == {"viewed": {"rewritten": [3]}}
    assert site.command(summary.remedies[0][1]).out_of_date == []
    assert {name: numbers(site, name) for name in LOOK_BACKS} == {name: [10, 1010, 1020] for name in LOOK_BACKS}


@on_both
def test_a_window_that_cannot_be_followed_is_said_to_be_unwatched(site):
    nights(load(site, {1: 1}).marts(windowed=(LOOK_BACKS["windowed"], PARTITION)), 1)
    assert "Set `look_back_days`" in " ".join(site.command("martflow status").stdout.split())


@on_both
def test_a_mart_that_reads_later_days_is_built_again_for_the_earlier_dates_after_its_parent(site):
    site.marts(
        daily=DAILY,
        ahead=(
            "SELECT @run_date AS day, SUM(n) AS n FROM marts.daily WHERE day BETWEEN @run_date AND @run_date + 1",
            PARTITION,
        ),
    )
    load(site, {1: 1, 2: 1, 3: 1}).run(march(1), march(3), select=["raw.s+"])
    assert numbers(site, "ahead") == [2, 2, 1]
    assert load(site, {1: 1, 2: 1, 3: 50}).run(march(3), march(3), select=["raw.s+"]).out_of_date == []
    assert numbers(site, "ahead") == [2, 51, 50]


@on_both
def test_a_total_does_not_take_in_yesterdays_rows_from_an_unselected_table(site):
    load(site, {1: 1, 2: 10}).marts(today=TODAY, total=(TALLY[0].format("marts.today"), TALLY[1])).run(march(1))
    assert built(site.run(march(2), select=["total"])) == {"total": [2]}
    assert site.rows("FROM marts.total") == [(11,)]
    assert numbers(site, "today") == [1]
    assert built(site.run(march(2))) == {"today": [2]}
    assert site.rows("FROM marts.total") == [(11,)]


@on_both
def test_a_source_behind_an_unselected_view_is_still_guarded(site):
    load(site, {1: 1}).marts(v=("FROM raw.s", "mode: view"), t="FROM marts.v").folder.write(
        {"expectations/raw/s.yml": POSITIVE}
    )
    site.run(march(1))
    assert outcome(load(site, {1: -1}).run(march(1), select=["t"]), "t").status == "blocked"
    assert numbers(site, "t") == [1]


@on_bigquery
def test_a_kill_between_a_tables_rows_and_its_labels_leaves_it_unknown(site):
    load(site, {1: 1, 2: 10}).marts(today=TODAY, kept=("FROM marts.today", PARTITION)).run(march(1), select=["today"])

    def kill_once_it_is_written():
        if [row["n"] for row in site.bench.admin.list_rows(f"{site.prefix}today")] == [10]:
            raise Killed

    site.start(march(2), select=["today"], on_request=kill_once_it_is_written).finish()
    assert "interrupted" in site.status()["today"].faults[0]
    # Its labels still say 1 March, but its reader gets that date staged anew.
    site.run(march(1), select=["kept"])
    assert numbers(site, "kept") == [1, 10]
    assert repaired(site) == {("today", 2)}
    assert numbers(site, "today") == [10]


@on_bigquery
def test_a_parent_that_moves_on_while_its_child_is_staged_is_noticed(site, monkeypatch):
    load(site, {1: 1, 2: 10}).marts(today=TODAY, kept=("SELECT @run_date AS day, n FROM marts.today", PARTITION))
    stage = BigQueryWarehouse.stage

    def let_a_rival_publish_first(warehouse, *arguments):
        monkeypatch.setattr(BigQueryWarehouse, "stage", stage)
        site.run(march(2), select=["today"])
        return stage(warehouse, *arguments)

    monkeypatch.setattr(BigQueryWarehouse, "stage", let_a_rival_publish_first)
    assert site.run(march(1)).result == "succeeded"
    assert site.rows("SELECT n FROM marts.kept WHERE day = '2025-03-01'") == [(1,)]
    assert numbers(site, "today") == [10]


@on_both
def test_a_run_that_has_waited_does_not_overwrite_a_fix_with_its_old_sql(site):
    load(site, {1: 1}).marts(daily=DAILY, whole="SELECT day, n FROM raw.s")
    waiting = site.start(march(1))
    waiting.step()
    site.marts(daily=(DAILY[0].replace("SUM(n)", "2 * SUM(n)"), PARTITION), whole="SELECT day, 2 * n AS n FROM raw.s")
    site.run(march(1), resume=True)
    assert {outcome(waiting.finish().summary, name).status for name in ("daily", "whole")} == {"skipped"}
    assert numbers(site, "daily") == numbers(site, "whole") == [2]


@on_both
def test_a_child_that_builds_on_last_weeks_rows_says_so(site):
    weekly = ("SELECT day, DIV(100, n) AS n FROM raw.s WHERE day = @run_date", "run_on: monday")
    load(site, {3: 1, 10: 0}).marts(weekly=weekly, child="FROM marts.weekly")
    assert nights(site, 3, 10) == ["succeeded", "failed"]
    tuesday = site.run(march(11))
    assert (tuesday.result, "weekly lacks 2025-03-10" in tuesday.out_of_date[0]) == ("succeeded", True)
    assert repaired(load(site, {3: 1, 10: 2})) == {("weekly", 10), ("child", 11)}
    assert numbers(site, "child") == [50]


@on_both
def test_a_daily_copy_of_a_weekly_table_keeps_what_it_saw_once_that_has_moved_on(site):
    load(site, {3: 1, 4: 10, 10: 100}).marts(
        weekly=("SELECT SUM(n) AS n FROM raw.s WHERE day <= @run_date", "run_on: monday"),
        kept=("SELECT @run_date AS day, n FROM marts.weekly", PARTITION),
    )
    nights(site, 3, 4)
    site.run(march(10), select=["weekly"])
    assert built(site.run(repair=True)) == {}
    assert built(site.run(march(10), select=["kept"])) == {"kept": [10]}
    assert numbers(site, "kept") == [1, 1, 111]
    assert listed(site) == {"kept": {"missing": [5, 6, 7, 8, 9]}}


@on_both
def test_a_resumed_run_names_a_reloaded_source_and_a_load_complete_run_builds_its_readers(site):
    load(site, {1: 1}).load("t", [(march(1), 0, 1)])
    site.marts(copy="FROM raw.s", below="FROM marts.copy", apart="FROM raw.t").run(march(1))
    assert site.run(march(1), resume=True).out_of_date == []
    resumed = load(site, {1: 5}).run(march(1), resume=True)
    assert resumed.out_of_date[0].startswith("raw.s has changed since")
    assert resumed.remedies[0][1].endswith("--select raw.s+")
    assert listed(site) == {"copy": {"behind": True}}
    loaded = site.run(march(1), resume=True, rebuild_reloaded=True)
    assert built(loaded) == {"copy": [1], "below": [1]}
    assert loaded.out_of_date == []
    assert numbers(site, "below") == [5]


@on_both
def test_dates_that_were_built_with_older_sql_are_told_and_repaired_only_when_asked(site):
    nights(load(site, {1: 1, 2: 1}).marts(daily=DAILY, below="FROM marts.daily"), 1)
    site.marts(daily=(DAILY[0].replace("SUM(n)", "2 * SUM(n)"), PARTITION))
    assert "with older SQL" in site.run(march(2)).out_of_date[0]
    status = site.status()
    assert (status["daily"].state, status["daily"].redefined, status["below"].on_older_sql) == (
        "current",
        [march(1)],
        [march(2)],
    )
    assert site.run(repair=True).days == []
    assert repaired(site, redefined=True) == {("daily", 1), ("below", 2)}
    assert numbers(site, "below") == [2, 2]


@on_both
def test_a_partitioned_table_that_another_tool_filled_has_the_dates_that_its_rows_show(site):
    fill_by_hand(site, "total", "SELECT DATE '2025-03-01' AS day, 1 AS n UNION ALL SELECT DATE '2025-03-02', 3")
    load(site, {1: 1, 2: 2, 3: 4, 4: 10}).marts(total=RUNNING)
    assert outcome(site.setting("catch_up_days = 0").run(march(4)), "total").status == "blocked"
    assert repaired(site) == {("total", 3), ("total", 4)}
    load(site, {1: 1, 2: 102, 3: 4, 4: 10}).run(march(2), march(2), select=["raw.s+"])
    assert (numbers(site, "total"), stale(site)) == ([1, 103, 107, 117], {})


@on_both
@pytest.mark.parametrize(
    ("catch_up_days", "total", "dates"),
    [(14, 1003, {"stale": [1, 2, 3]}), (0, 1002, {"missing": [2], "stale": [1, 3]})],
)
def test_a_total_that_another_tool_began_is_never_started_again(site, catch_up_days, total, dates):
    fill_by_hand(site.setting(f"catch_up_days = {catch_up_days}"), "total", "SELECT 1000 AS n")
    site.marts(total=(TALLY[0].format("raw.s WHERE day = @run_date"), ""))
    nights(load(site, {1: 1, 2: 1, 3: 1}), 1)
    summary = load(site, {1: [1, 5], 2: 1, 3: 1}).run(march(3))
    assert [command.split()[-1] for _, command in summary.remedies] == ["--accept"]
    repair = site.run(repair=True, redefined=True)
    assert repair.result == "failed"
    assert "cannot build again" in " ".join(repair.out_of_date)
    assert site.rows("FROM marts.total") == [(total,)]
    assert listed(site) == {"total": dates}


@on_both
def test_a_repair_takes_late_rows_through_the_table_between(site):
    load(site, {1: 1, 3: 1}).marts(
        clean="FROM raw.s", daily=(DAILY[0].replace("raw.s", "marts.clean"), PARTITION)
    ).folder.write(BY_DAY)
    nights(site, 1, 2, 3)
    assert site.run(repair=True).result == "failed"
    assert repaired(load(site, {1: 1, 2: 7, 3: 1})) == {("clean", 3), ("daily", 2)}
    assert numbers(site, "daily") == [1, 7, 1]


@on_both
def test_a_run_that_empties_another_day_warns_and_no_advice_leads_there(site):
    sql = "SELECT DATE_TRUNC(day, MONTH) AS day, SUM(n) AS n FROM raw.s WHERE day BETWEEN DATE_TRUNC(@run_date, MONTH) AND @run_date GROUP BY 1"
    february = date(2025, 2, 28)
    site.load("s", [(february, 0, 700), (march(1), 0, 7)]).marts(monthly=(sql, PARTITION))
    assert "partition_window" not in outcome(site.run(february), "monthly").message
    assert site.marts(monthly=(sql, PARTITION + "partition_window: [-30, 0]")).run(february).warnings == []
    assert "it emptied 2025-02-01, which had rows" in str(site.run(march(1)).warnings)


@on_both
@pytest.mark.parametrize("settings", ["", PARTITION])
def test_a_column_in_the_middle_is_stored_there_or_its_reader_by_position_is_refused(site, settings):
    site.marts(web=("SELECT @run_date AS day, 100 AS net", settings)).run(march(1))
    total = "SELECT @run_date AS day, 4 AS tax, 50 AS net UNION ALL SELECT * FROM marts.copy WHERE day = @run_date"
    site.marts(
        web=("SELECT @run_date AS day, 8 AS tax, 100 AS net", settings), copy="SELECT * FROM marts.web", total=total
    )
    built = outcome(site.run(march(2)), "total")
    if site.bench.kind == "bigquery":
        assert "Name the columns" in built.message
        site.marts(total=total.replace("*", "day, tax, net")).run(march(2), resume=True)
    assert site.rows("SELECT tax, net FROM marts.total") == [(4, 50), (8, 100)]


@on_both
def test_a_record_that_cannot_be_written_fails_the_run_and_its_lost_results_are_no_excuse_to_pass(site, monkeypatch):
    suite = "expectations: [{type: expect_table_row_count_to_be_between, history: {within: 30%, at_least: 2}}]"
    load(site, dict.fromkeys(range(1, 30), 1)).marts(t="FROM raw.s").folder.write({"expectations/raw/s.yml": suite})
    kind = type(site.bench.warehouse)
    append = kind.append

    def deny(warehouse, name, *rest):
        if name.table == "validation_results":
            raise WarehouseError("Access Denied")
        append(warehouse, name, *rest)

    monkeypatch.setattr(kind, "append", deny)
    denied = [site.run(march(day)) for day in (1, 2)]
    assert [(each.result, outcome(each, "t").status) for each in denied] == [("failed", "succeeded")] * 2
    assert "Access Denied" in denied[0].to_json()["errors"][0]["message"]
    monkeypatch.setattr(kind, "append", append)
    assert outcome(load(site, {1: 1}).run(march(3)), "t").status == "blocked"


@on_duckdb
def test_a_repair_overwrites_no_snapshot_and_empties_no_day_that_its_source_has_lost(site):
    snapshot = "SELECT @run_date AS day, SUM(n) AS n FROM raw.s"
    nights(load(site, {1: 1}).marts(daily=DAILY, snapshot=(snapshot, PARTITION)), 1)
    nights(load(site, {2: 10}), 2)
    site.marts(daily=(DAILY[0] + " HAVING TRUE", PARTITION), snapshot=(snapshot + " WHERE TRUE", PARTITION))
    repair = site.run(repair=True, redefined=True)
    assert built(repair) == {"daily": [2], "snapshot": [2]}
    assert listed(site) == {"daily": {"redefined": [1]}, "snapshot": {"redefined": [1]}}
    assert numbers(site, "daily") == numbers(site, "snapshot") == [1, 10]


@on_duckdb
@pytest.mark.parametrize(("reloaded", "state"), [([1, 4], "stale"), (5, "rewritten")])
def test_a_backfill_that_leaves_a_mart_out_leaves_it_listed(site, reloaded, state):
    nights(load(site, {1: 1, 2: 1}).marts(daily=DAILY, other=DAILY), 1, 2)
    backfill(load(site, {1: reloaded, 2: 1}), 1, 1, exclude=["other"])
    assert numbers(site, "daily") == [5, 1]
    assert listed(site) == {"other": {state: [1]}}


@on_duckdb
def test_the_night_after_a_killed_backfill_lists_the_day_that_it_was_to_correct(site):
    def kill():
        raise Killed

    nights(load(site, {1: 1, 2: 1}).marts(daily=DAILY), 1)
    load(site, {1: 5, 2: 1}).start(march(1), march(1), select=["raw.s+"], on_request=kill).finish()
    nights(site, 2)
    assert listed(site) == {"daily": {"rewritten": [1]}}


@on_duckdb
def test_a_repair_checks_a_rejected_day_before_a_table_takes_it_in(site):
    site.marts(clean="FROM raw.s", daily=(DAILY[0].replace("raw.s", "marts.clean"), PARTITION))
    site.setting("catch_up_days = 0").folder.write({"expectations/raw/s.yml": "date_column: day\n" + POSITIVE})
    nights(load(site, {1: 1, 2: 1, 3: 1}), 1, 3)
    assert backfill(load(site, {1: -5, 2: 1, 3: 1}), 1, 1).result == "failed"
    assert site.run(repair=True).result == "failed"
    assert numbers(site, "clean") == [1, 1, 1]


@on_both
def test_past_dates_with_no_rows_are_told_in_one_line_and_can_be_given_up(site):
    guard(load(site, {1: 1, 4: 4}).marts(daily=DAILY), "daily", POSITIVE).run(march(1))
    told = [each for each in site.run(march(4)).mended if "could not be built" in each]
    assert [each.partition(" for ")[2] for each in told] == ["2025-03-02 to 2025-03-03: its suite failed."]
    ((_, command),) = site.run(repair=True).remedies
    site.command(command)
    assert listed(site) == {}
    assert numbers(site, "daily") == [1, 4]


@on_duckdb
def test_a_repair_offers_to_give_up_no_date_that_has_rows(site):
    guard(load(site, {1: 1, 3: -3, 4: 4}).marts(daily=DAILY), "daily", POSITIVE).run(march(1))
    site.run(march(4))
    assert site.run(repair=True).remedies == []


@on_duckdb
def test_a_backfill_warns_that_a_table_which_it_names_keeps_one_date(site):
    load(site, {1: 1, 2: 2}).marts(today=TODAY)
    (caution,) = backfill(site, 1, 2, "today").cautions
    assert "holds the rows of one run date" in caution
    assert backfill(site, 1, 2, "raw.s+").cautions == []
