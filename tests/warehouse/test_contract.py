"""What every warehouse must do."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest import mock

import pytest

from martflow.problems import WarehouseError
from martflow.run.increment_build import IncrementBuild, build_alone
from martflow.run.mart_build import MartBuild, until_not_overtaken
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.state.receipts import OvertakenError
from martflow.warehouse.ledger import read_ledger
from martflow.warehouse.protocol import MissingTableError
from martflow.warehouse.readiness import Probe
from martflow.warehouse.stop import Stop
from tests.driver import Site
from tests.helpers import DAY, on_both

PARTITION = "mode: partition\npartition_by: day\n"
COUNTER = "SELECT IFNULL(MAX(n), 0) + 1 AS n FROM marts.m"
RUNNING = "SELECT @run_date AS day, IFNULL(MAX(total), 0) + 1 AS total FROM marts.m"


def march(day):
    return date(2025, 3, day)


def night(bench, day, **asked):
    """The outcome of the mart m in a whole run, whose task decides which dates it may write."""
    site = Site(bench)
    return site.run(march(day), **asked).days[0].outcomes[f"{site.prefix}m"]


def passes(staged):
    assert staged.rows is not None


class RejectedError(Exception):
    pass


def rejects(staged):
    raise RejectedError(staged)


@pytest.mark.parametrize("validate", [None, passes])
def test_a_table_is_replaced_whole_and_follows_its_columns(bench, validate):
    versions = [
        ("SELECT n FROM UNNEST([1, 2]) AS n", "n", [(1,), (2,)]),
        ("SELECT 3 AS n, 'x' AS added", "n, added", [(3, "x")]),
        ("SELECT 'y' AS added, TRUE AS middle, 4 AS n", "n, added, middle", [(4, "y", True)]),
        ("SELECT 'five' AS n", "*", [("five",)]),
    ]
    for sql, columns, rows in versions:
        assert bench.build("m", sql, validate=validate) == len(rows)
        assert bench.rows(f"SELECT {columns} FROM marts.m") == rows


def test_a_mart_can_change_between_table_and_view(bench):
    bench.build("base", "SELECT 0 AS n")
    for n, mode in enumerate(["table", "view", "view", "table"]):
        bench.build("m", f"-- note\nSELECT n + {n} AS n FROM marts.base; -- end", f"mode: {mode}")
        assert bench.rows("SELECT * FROM marts.m") == [(n,)]
        assert [name.table for name in bench.warehouse.tables(bench.project, bench.dataset)] == ["base", "m"]


def test_declarations_parameters_and_types_come_through(bench):
    sql = """
    DECLARE rate NUMERIC DEFAULT NUMERIC '0.1';
    CREATE TEMP FUNCTION twice(x INT64) AS (x * 2);
    SELECT twice(2) AS n, rate AS r, @run_date AS d, TIMESTAMP '2025-03-10 00:00:00+09' AS t, [STRUCT('売' AS s)] AS a
    """
    bench.build("m", sql)
    assert bench.rows("SELECT * FROM marts.m") == [
        (4, Decimal("0.1"), DAY, datetime(2025, 3, 9, 15, tzinfo=UTC), [{"s": "売"}])
    ]


def test_a_failed_or_rejected_build_leaves_the_previous_version(bench):
    bench.build("m", "SELECT 1 AS n")
    with pytest.raises(WarehouseError, match=r"(?s)^sql/m.sql:\d+:\d+: .*boom"):
        bench.build("m", "SELECT IF(n > 1, ERROR('boom'), n) AS n FROM UNNEST([1, 2]) AS n")
    with pytest.raises(MissingTableError, match="nowhere"):
        bench.build("m", "SELECT * FROM marts.nowhere")
    with pytest.raises(RejectedError) as raised:
        bench.build("m", "SELECT 2 AS n", validate=rejects)
    assert bench.rows("SELECT n FROM marts.m") == [(1,)]
    assert bench.rows(f"SELECT n FROM `{raised.value.args[0].table}`") == [(2,)]


@on_both
def test_a_dated_table_is_not_rolled_back_without_leave(bench):
    bench.build("m", "SELECT @run_date AS d", day=march(10))
    refusal = night(bench, 9).message
    assert "holds 2025-03-10" in refusal
    assert "--allow-rollback" in refusal
    night(bench, 9, allow_rollback=True)
    assert bench.rows("SELECT d FROM marts.m") == [(march(9),)]
    bench.build("m", "SELECT 1 AS n", day=march(10))
    assert night(bench, 9).rows == 1


def test_a_mart_that_reads_itself_starts_from_no_rows_and_then_builds_on_its_own(bench):
    with pytest.raises(WarehouseError, match="reads itself, and has no table yet"):
        bench.build("m", COUNTER)
    with pytest.raises(RejectedError):
        bench.build("m", settings="columns: {n: INT64}", validate=rejects)
    assert bench.warehouse.tables(bench.project, bench.dataset) == []
    bench.build("m", day=march(1))
    bench.build("m", day=march(2))
    assert bench.rows("SELECT n FROM marts.m") == [(2,)]
    bench.build("m", day=march(1), full_refresh=True)
    assert bench.rows("SELECT n FROM marts.m") == [(1,)]
    assert bench.dates("m") == [march(1)]


@on_both
def test_a_mart_that_reads_itself_takes_in_each_date_once(bench):
    bench.write("m", COUNTER, "columns: {n: INT64}")
    assert [night(bench, day).status for day in (1, 2, 1, 2)] == ["succeeded", "succeeded", "skipped", "skipped"]
    assert bench.rows("SELECT n FROM marts.m") == [(2,)]
    night(bench, 2, reapply=True)
    assert bench.rows("SELECT n FROM marts.m") == [(3,)]
    night(bench, 1, full_refresh=True, select=["m"])
    night(bench, 2)
    assert bench.rows("SELECT n FROM marts.m") == [(2,)]


@contextmanager
def as_a_rival(bench):
    """Another run. Only one process can hold a DuckDB file, so there it only stages under other names."""
    if bench.kind == "bigquery":
        with bench.folder.warehouse() as warehouse:
            yield warehouse
    else:
        with mock.patch("martflow.project.placement.STAGING_PREFIX", "_martflow_staged_rival_"):
            yield bench.warehouse


@pytest.mark.parametrize(
    ("sql", "settings", "rows"),
    [("SELECT @run_date AS n", "", [(march(3),)]), (COUNTER, "columns: {n: INT64}", [(2,)])],
    ids=["dated", "reads itself"],
)
def test_rows_that_a_rival_publishes_during_a_validation_are_not_overwritten(bench, sql, settings, rows):
    bench.build("m", sql, settings, day=march(1))

    def let_a_rival_publish(staged):
        with as_a_rival(bench) as warehouse:
            bench.build("m", day=march(3), warehouse=warehouse)

    with pytest.raises(OvertakenError):
        bench.build("m", day=march(2), validate=let_a_rival_publish)
    assert bench.rows("SELECT n FROM marts.m") == rows


@contextmanager
def overtaken(bench, kind, method, *days):
    """Each time that a task has decided and is about to write, a rival run builds the next of these dates."""
    write, pending = getattr(kind, method), list(days)

    def after_a_rival(*arguments):
        if pending:
            with mock.patch.object(kind, method, write):
                assert night(bench, pending.pop(0)).status == "succeeded"
        return write(*arguments)

    with mock.patch.object(kind, method, after_a_rival):
        yield
    assert pending == []


@on_both
def test_a_run_that_was_overtaken_by_a_later_date_does_not_roll_it_back(bench):
    bench.build("m", "SELECT @run_date AS day", day=march(1))
    with overtaken(bench, MartBuild, "replace_all", 3):
        assert "holds 2025-03-03" in night(bench, 2).message
    assert bench.rows("SELECT day FROM marts.m") == [(march(3),)]


@on_both
def test_a_run_that_was_overtaken_starts_over_and_applies_nothing_twice(bench):
    bench.build("m", COUNTER, "columns: {n: INT64}", day=march(1))
    with overtaken(bench, IncrementBuild, "write", 2):
        assert night(bench, 3).status == "skipped"
    assert bench.rows("SELECT n FROM marts.m") == [(3,)]


def test_a_partition_replaces_its_own_date_alone(bench):
    settings = PARTITION + "require_partition_filter: true\ncluster_by: [n]\npartition_expiration_days: 36500"
    everything = "SELECT day, n FROM marts.m WHERE day > '2000-01-01'"
    for day, n in ((1, 1), (2, 1), (1, 2), (1, 2)):
        bench.build("m", f"SELECT @run_date AS day, {n} AS n", settings, day=march(day))
    assert bench.rows(everything) == [(march(1), 2), (march(2), 1)]
    bench.build("m", "SELECT 'x' AS added, @run_date AS day, 3000000000 AS n", day=march(5))
    assert bench.dates("m") == [march(1), march(2), march(5)]
    bench.build("m", "SELECT 'x' AS added, @run_date AS day, 0 AS n FROM UNNEST([1]) WHERE FALSE", day=march(2))
    assert bench.rows(everything.replace(", n", ", n, added")) == [(march(1), 2, None), (march(5), 3000000000, "x")]


def test_a_window_of_timestamps_follows_the_projects_days_and_refuses_other_rows(bench):
    def rows(*moments):
        return f"SELECT TIMESTAMP(t) AS day FROM UNNEST({[f'2025-03-{each}+09:00' for each in moments]}) AS t"

    bench.build("m", rows("01 00:00:00", "02 23:59:59"), PARTITION + "partition_window: [-1, 0]", day=march(2))
    bench.build("m", rows("02 00:00:00", "03 12:00:00"), day=march(3))
    for outside in (rows("04 00:00:00"), "SELECT CAST(NULL AS TIMESTAMP) AS day"):
        with pytest.raises(WarehouseError, match="1 row outside 2025-03-02 to 2025-03-03"):
            bench.build("m", outside, day=march(3))
    assert [f"{day:%d %H}" for (day,) in bench.rows("SELECT day FROM marts.m")] == ["28 15", "01 15", "03 03"]


def test_dates_of_one_partition_mart_can_be_built_at_once(bench):
    bench.write("m", "SELECT @run_date AS day", PARTITION)

    def build(day):
        until_not_overtaken(lambda: bench.build("m", day=march(day)), Stop())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(build, range(1, 7)))
    assert bench.rows("SELECT day FROM marts.m") == [(march(day),) for day in range(1, 7)]


def test_a_merge_updates_and_adds_by_key_and_refuses_a_bad_key(bench):
    def rows(*pairs):
        return " UNION ALL ".join(
            f"SELECT CAST({key} AS INT64) AS id, '{value}' AS v, @run_date AS day" for key, value in pairs
        )

    settings = "mode: merge\nunique_key: [id]\npartition_by: day\nrequire_partition_filter: true"
    bench.build("m", rows((1, "a"), (2, "b")), settings, day=march(1))
    for _ in range(2):
        bench.build("m", rows((2, "B"), (3, "c")), day=march(2))
    for bad, expected in ((rows((4, "x"), (4, "y")), "1 duplicate value"), (rows(("NULL", "x")), "is NULL")):
        with pytest.raises(WarehouseError, match=expected):
            bench.build("m", bad, day=march(3))
    assert bench.rows("SELECT id, v FROM marts.m WHERE day > '2000-01-01'") == [(1, "a"), (2, "B"), (3, "c")]


@on_both
def test_an_earlier_date_of_a_merge_is_followed_by_the_later_ones(bench):
    bench.write("m", "SELECT 1 AS id, @run_date AS day", "mode: merge\nunique_key: id")
    assert [night(bench, day).status for day in (1, 2, 1)] == ["succeeded"] * 3
    assert bench.rows("SELECT day FROM marts.m") == [(march(2),)]


def test_a_merge_that_is_keyed_by_its_partitions_finds_old_rows_and_never_drops_several_for_one(bench):
    def merge(day, *rows, key="[at_time, id]"):
        values = ", ".join(f"STRUCT(TIMESTAMP '{at}' AS at_time, {number} AS id, {day} AS n)" for at, number in rows)
        settings = f"mode: merge\npartition_by: at_time\nunique_key: {key}"
        bench.build("m", f"SELECT * FROM UNNEST([{values}])", settings, day=march(day))

    old, new = "2023-12-31 23:59:59.999999", "2025-03-01 00:00:00"
    merge(1, (old, 1), (old, 2), ("2024-06-01 12:00:00", 3), (new, 4))
    merge(2, (old, 1), (new, 4), (new, 5))
    expected = [(1, 2), (2, 1), (3, 1), (4, 2), (5, 2)]
    assert bench.rows("SELECT id, n FROM marts.m") == expected
    with pytest.raises(WarehouseError, match="2 rows with one unique_key"):
        merge(3, (old, 6), key="[at_time]")
    assert (bench.rows("SELECT id, n FROM marts.m"), bench.dates("m")) == (expected, [march(1), march(2)])


def test_history_is_dropped_only_by_an_explicit_flag(bench):
    for day in (1, 2):
        bench.build("m", "SELECT @run_date AS day, 1 AS n", PARTITION, day=march(day))
    with pytest.raises(WarehouseError, match="the column n changes from INT64 to STRING"):
        bench.build("m", "SELECT @run_date AS day, 'one' AS n", day=march(3))
    for forgotten in ("", "mode: view"):
        with pytest.raises(WarehouseError, match="last built in mode partition"):
            bench.build("m", "SELECT DATE '2025-03-03' AS day, 1 AS n", forgotten, day=march(3))
    assert len(bench.rows("SELECT * FROM marts.m")) == 2
    bench.build("m", "SELECT @run_date AS day, 'one' AS n", PARTITION, day=march(9), full_refresh=True)
    assert (bench.rows("SELECT * FROM marts.m"), bench.dates("m")) == ([(march(9), "one")], [march(9)])


def test_a_new_mode_or_partition_column_does_not_drop_history(bench):
    for day in (1, 2):
        bench.build("m", "SELECT 1 AS id, @run_date AS day, DATE '2025-03-03' AS due", PARTITION, day=march(day))
    with pytest.raises(WarehouseError, match=r"2 rows with one unique_key \(id\)"):
        bench.build("m", settings="mode: merge\nunique_key: id", day=march(3))
    with pytest.raises(WarehouseError, match="now partitioned by the column due"):
        bench.build("m", settings="mode: partition\npartition_by: due", day=march(3))
    bench.build("m", settings="mode: merge\nunique_key: [id, day]", day=march(3))
    assert bench.rows("SELECT day FROM marts.m") == [(march(day),) for day in (1, 2, 3)]


def test_a_running_total_is_the_same_whenever_a_date_is_built(bench):
    for day in (1, 2, 2, 1):
        bench.build("m", RUNNING, PARTITION + "columns: {day: DATE, total: INT64}", day=march(day))
    assert bench.rows("SELECT * FROM marts.m") == [(march(1), 1), (march(2), 2)]


@on_both
def test_a_running_total_has_no_holes(bench):
    settings = PARTITION + "columns: {day: DATE, total: INT64}\n"
    bench.build("m", RUNNING, settings, day=march(1))
    night(bench, 3)
    assert bench.rows("SELECT * FROM marts.m") == [(march(1), 1), (march(2), 2), (march(3), 3)]
    # A night fills no gap that is older than catch_up_days.
    assert night(bench, 20).missing_dates == tuple(map(march, range(4, 20)))
    assert bench.dates("m") == [march(1), march(2), march(3)]
    bench.write("m", settings=settings + "require_previous_date: false")
    night(bench, 31)
    assert bench.rows("SELECT total FROM marts.m WHERE day = '2025-03-31'") == [(18,)]


@pytest.mark.parametrize(
    ("table", "rule", "ready"),
    [
        ("events_20250310", "ready: {column: seen}", True),
        ("events_20250309", "ready: {column: seen}", False),
        ("events_*", "ready: {shard: '%Y%m%d'}", True),
        ("events_20250309", "ready: {query: \"SELECT @table = 'events_20250309' AND @run_date = '2025-03-10'\"}", True),
        ("nothing", "ready: exists", False),
    ],
)
def test_sources_are_probed(bench, table, rule, ready):
    for day, moment in (("09", "14:59:59"), ("10", "15:00:00")):
        bench.build(f"events_202503{day}", f"SELECT TIMESTAMP '2025-03-09 {moment}+00' AS seen")
        (bench.folder.root / f"sql/events_202503{day}.sql").unlink()
    bench.folder.write({"sql/_sources.yml": bench.localised(f"marts.*: {{{rule}}}")})
    bench.write("m", f"SELECT * FROM `marts.{table}`")
    project = bench.folder.load()
    (source,) = project.sources.values()
    assert Probe(project, bench.warehouse, source, DAY, Stop()).run(last=True).ready == ready


def test_rows_are_appended_as_they_are(bench):
    table = TableName(bench.project, bench.dataset, "log")
    fields = (Field("run_date", "DATE"), Field("text", "STRING"), Field("moment", "TIMESTAMP"), Field("x", "FLOAT64"))
    row = {
        "run_date": DAY,
        "text": "it's \"\\ 売\n@x",
        "moment": datetime(2025, 3, 10, 1, 2, 3, 4, tzinfo=UTC),
        "x": None,
    }
    bench.warehouse.append(table, fields, [row])
    bench.warehouse.append(table, fields, [row | {"x": 0.1}])
    assert bench.rows("SELECT * FROM marts.log") == [(*list(row.values())[:3], x) for x in (0.1, None)]


def test_a_table_that_was_dropped_by_hand_takes_in_its_dates_again_even_after_a_kill(bench, monkeypatch):
    bench.build("m", COUNTER, "columns: {n: INT64}", day=march(1))
    name = bench.write("m").name
    if bench.kind == "bigquery":
        bench.warehouse.catalog.drop(name)
        # It dies with the new table made and stamped, and still empty.
        monkeypatch.setattr("martflow.warehouse.bigquery.increments.transaction", lambda staged, *_: rejects(staged))
        with pytest.raises(RejectedError):
            bench.build("m", day=march(1))
        monkeypatch.undo()
    else:
        with bench.warehouse.database.cursor(Stop()) as cursor:
            bench.warehouse.database.drop(cursor, bench.warehouse.database.entry(name))
    bench.build("m", day=march(1))
    assert bench.rows("SELECT n FROM marts.m") == [(1,)]


def test_names_that_differ_only_in_where_the_dot_is_share_nothing(bench):
    """The first has a ledger under the name that version 1 gave to both."""
    project, stop = bench.folder.load(), Stop()
    counter = replace(bench.write("m", COUNTER, "columns: {n: INT64}"), trees={})
    names = [TableName(bench.project, *parts) for parts in ((f"{bench.dataset}__a", "b"), (bench.dataset, "a__b"))]
    bench.datasets["twin"] = names[0].dataset

    def mart(name):
        sql = f"SELECT IFNULL(MAX(n), 0) + 1 AS n FROM `{name}`"
        return replace(counter, name=name, sql=sql, reads={name: counter.reads[counter.name]})

    def build(name, day, validate=None):
        build_alone(MartBuild(bench.warehouse, mart(name), stop, validate=validate), march(day))

    def dates(name):
        ledger = read_ledger(bench.warehouse, mart(name), name, bench.warehouse.describe(name, stop), stop)
        return [each.day for each in ledger.history.receipts]

    shared = TableName(bench.project, project.settings.record_dataset, f"ledger_{bench.dataset}__a__b")
    with mock.patch("martflow.project.placement.Placement.ledgers", return_value=(shared, None)):
        build(names[0], 1)
    assert dates(names[0]) == [1]
    assert dates(names[1]) == []
    build(names[1], 1)
    build(names[0], 2, validate=lambda *_: build(names[1], 2))
    build(names[1], 3)
    assert dates(names[0]) == [1, 2]
    assert dates(names[1]) == [1, 2, 3]
    build(names[0], 3)
    assert [bench.rows(f"SELECT n FROM `{name}`") for name in names] == [[(3,)], [(3,)]]


@on_both
def test_a_rollback_clears_a_mistyped_future_date(bench):
    bench.build("m", "SELECT 1 AS id, @run_date AS day", "mode: merge\nunique_key: id", day=date(2952, 3, 4))
    assert "holds 2952-03-04" in night(bench, 4).message
    night(bench, 4, allow_rollback=True)
    night(bench, 5)
    assert bench.dates("m") == [march(4), march(5)]
    assert bench.rows("SELECT day FROM marts.m") == [(march(5),)]
