"""What the SQL says that a partition reads: rule 2."""

import math

import pytest

from martflow.state.digests import Watch
from martflow.state.reads import How, unfollowed
from tests.helpers import short
from tests.model.stories import MERGE
from tests.planning.stored import PARTITION, march, node
from tests.state.memory import MONTHLY, VIEW, select, summed

WEEK = "day BETWEEN @run_date - 6 AND @run_date"
UNFOLLOWED = "MOD(id, 7) = EXTRACT(DAYOFWEEK FROM @run_date)"
MOVING = "SELECT day, id, SUM(n) OVER (ORDER BY day) AS n FROM {}"
DAILY = (select(), PARTITION)
SHARD = "_TABLE_SUFFIX {} FORMAT_DATE('%Y%m%d', @run_date - 1)"


def described(read):
    """As in "raw.s by day -6..0 via v". The days of a partition mart go by its receipts."""
    words = [short(read.input), read.how.name.lower()]
    if read.how is How.DATED:
        first = "" if read.span.first == -math.inf else int(read.span.first)
        by = f"{read.watch.column} {read.watch.form}".strip() if read.watch else "receipts"
        words[1:] = ["by", by, f"{first}..{int(read.span.last)}", *(["open"] if read.is_open else [])]
    return " ".join([*words, *(["via", *map(short, read.via)] if read.via else [])])


def reads(memory, sql, settings=PARTITION, run_date=None, **others):
    memory.marts(m=(sql, settings), **others)
    return [*map(described, memory.reads.of(node("m"), run_date))]


def with_rules(memory, text):
    memory.folder.write({"sql/_sources.yml": text})
    return memory


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("day = @run_date", "raw.s by day 0..0"),
        (WEEK, "raw.s by day -6..0"),
        ("day < @run_date", "raw.s by day ..-1"),
        ("day = @run_date + 1", "raw.s by day 1..1"),
        ("day >= @run_date", "raw.s lookup"),
        ("n > 0", "raw.s lookup"),
        (UNFOLLOWED, "raw.s unwatched"),
    ],
)
def test_a_read_is_dated_where_the_sql_bounds_a_day_from_above(memory, where, expected):
    assert reads(memory, summed(where)) == [expected]


@pytest.mark.parametrize(
    ("sql", "settings", "expected"),
    [
        (select(WEEK), PARTITION, "raw.s by day 0..0"),
        (select(WEEK), PARTITION + "partition_window: [-2, 0]", "raw.s by day -2..0"),
        (select(WEEK), PARTITION.replace("day", "DAY"), "raw.s by day 0..0"),
        (select(WEEK), MERGE + "partition_by: day", "raw.s by day -6..0"),
        (select("n > 0"), PARTITION, "raw.s lookup"),
    ],
)
def test_a_partition_reads_only_its_own_days_where_the_day_becomes_its_partition_by(memory, sql, settings, expected):
    assert reads(memory, sql, settings) == [expected]


def test_the_days_of_a_month_depend_on_the_run_date(memory):
    assert reads(memory, select("day <= @run_date"), MONTHLY, march(10)) == ["raw.s by day -9..0"]


def test_a_table_that_is_read_twice_in_the_same_way_is_one_read(memory):
    sql = f"{summed('day = @run_date')} UNION ALL {summed('day = @run_date AND ends >= @run_date')}"
    assert reads(memory, sql) == ["raw.s by day 0..0"]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("n > 0", "p by receipts ..0 open"),
        ("day >= @run_date - 2", "p by receipts -2..0 open"),
        ("day >= @run_date + 2", "p by receipts 2..2 open"),
        ("day = @run_date - 1", "p by receipts -1..-1"),
        ("ends = @run_date", "p by ends 0..0"),
        ("ends >= @run_date", "p by receipts ..0 open"),
        (f"ends = @run_date AND {WEEK}", "p by receipts -6..0"),
    ],
)
def test_a_partition_mart_is_always_read_by_date(memory, where, expected):
    memory.columns["p"] = "day DATE, ends DATE, n INT64"
    assert reads(memory, summed(where, "marts.p"), p=(select(), PARTITION.replace("day", "Day"))) == [expected]


@pytest.mark.parametrize(
    ("where", "expected"),
    [("n > 0", "p lookup"), ("day >= @run_date", "p lookup"), ("day = @run_date", "p by day 0..0")],
)
def test_a_merge_mart_is_read_as_a_source_is(memory, where, expected):
    assert reads(memory, summed(where, "marts.p"), p=(select(), MERGE + "partition_by: day")) == [expected]


@pytest.mark.parametrize(
    "files",
    [
        {"sql/_sources.yml": "raw.s: {date_column: Day}"},
        {"sql/_sources.yml": "raw.s: {ready: {column: day}}"},
        {
            "expectations/raw/s.yml": "date_column: day\nexpectations: [{type: expect_column_to_exist, kwargs: {column: n}}]"
        },
    ],
)
def test_a_sources_date_column_needs_only_a_lower_bound(memory, files):
    memory.folder.write(files)
    assert reads(memory, summed("day >= @run_date - 2")) == ["raw.s by day -2..0 open"]
    assert reads(memory, summed("n > 0")) == ["raw.s lookup"]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (SHARD.format("="), "raw.e_* by _table_suffix text:%Y%m%d -1..-1"),
        (SHARD.format(">="), "raw.e_* by _table_suffix text:%Y%m%d -1..0 open"),
        ("day >= @run_date", "raw.e_* by _table_suffix text:%Y%m%d ..0 open"),
    ],
)
def test_shards_are_always_read_by_date(memory, where, expected):
    memory.columns["raw.e_*"] = "day DATE, n INT64, _TABLE_SUFFIX STRING"
    assert reads(memory, summed(where, "`raw.e_*`")) == [expected]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (SHARD.format("="), "raw.e_* by _table_suffix text:%Y%m%d -1..-1"),
        ("_TABLE_SUFFIX = @run_date", "raw.e_* unwatched"),
    ],
)
def test_a_suffix_that_is_not_known_to_be_a_day_needs_a_bound_with_a_pattern(memory, where, expected):
    assert reads(memory, summed(where, "`raw.e_*`")) == [expected]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (f"{WEEK} AND ends = @run_date", "ends 0..0"),
        ("day = @run_date AND ends = @run_date - 1", "ends -1..-1"),
        ("day BETWEEN @run_date - 9 AND @run_date - 5 AND ends = @run_date - 1", "ends -1..-1"),
        ("day = @run_date AND ends = @run_date", "day 0..0"),
        ("day >= @run_date AND ends <= @run_date", "ends ..0"),
    ],
)
def test_the_narrowest_bound_dates_a_read(memory, where, expected):
    memory.columns["raw.s"] = "day DATE, ends DATE, n INT64"
    assert reads(memory, summed(where)) == [f"raw.s by {expected}"]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"raw.t": "id INT64"}, ["raw.s by day 0..0", "raw.t lookup"]),
        ({"raw.s": None, "raw.t": None}, ["raw.s unwatched", "raw.t unwatched"]),
    ],
)
def test_a_bare_name_bounds_only_the_table_that_is_known_to_have_it(memory, columns, expected):
    memory.columns |= columns
    assert reads(memory, summed("day = @run_date", "raw.s JOIN raw.t USING (id)")) == expected


def test_a_table_that_does_not_exist_yet_is_read_as_the_sql_says(memory):
    memory.columns["raw.s"] = None
    assert reads(memory, select()) == ["raw.s by day 0..0"]


@pytest.mark.parametrize(
    ("zone", "where", "expected"),
    [
        ("Asia/Tokyo", "DATE(day, 'Asia/Tokyo') = @run_date", "p by receipts 0..0"),
        ("Asia/Tokyo", "DATE(day) = @run_date", "p by day 0..0"),
        ("Asia/Tokyo", "n > 0", "p by receipts ..0 open"),
        ("UTC", "DATE(day) = @run_date", "p by receipts 0..0"),
        ("UTC", "DATE(day, 'Asia/Tokyo') = @run_date", "p by day zone:Asia/Tokyo 0..0"),
    ],
)
def test_receipts_stand_only_for_days_in_the_projects_time_zone(memory, zone, where, expected):
    memory.folder.settings(f'timezone = "{zone}"')
    memory.columns["p"] = "day TIMESTAMP, n INT64"
    assert reads(memory, summed(where, "marts.p"), p=DAILY) == [expected]


@pytest.mark.parametrize(
    ("kind", "where", "expected"),
    [
        ("DATE", WEEK, "raw.s by day 0..0"),
        ("TIMESTAMP", "DATE(day, 'Asia/Tokyo') <= @run_date", "raw.s by day zone:Asia/Tokyo 0..0"),
    ],
)
def test_a_partition_of_timestamps_is_a_day_in_the_projects_time_zone(memory, kind, where, expected):
    memory.folder.settings('timezone = "Asia/Tokyo"')
    memory.columns["raw.s"] = f"day {kind}, id INT64, n INT64"
    assert reads(memory, select(where)) == [expected]


@pytest.mark.parametrize(
    ("column", "form"), [("at", "zone:Asia/Tokyo"), ("day", ""), ("_partitiontime", ""), ("no", "")]
)
def test_martflow_reads_only_a_stored_timestamp_in_the_projects_time_zone(memory, column, form):
    memory.folder.settings('timezone = "Asia/Tokyo"')
    memory.columns["raw.s"] = "day DATE, at TIMESTAMP"
    assert memory.marts().reads.own_form(column, memory.fields("raw.s")) == form


@pytest.mark.parametrize(
    ("sql", "hashed"),
    [
        (summed(WEEK), ("day", "n")),
        ("SELECT * FROM raw.s WHERE day = @run_date", ("day", "id", "n")),
        (summed("TRUE"), ("n",)),
    ],
)
def test_only_the_columns_that_are_read_are_hashed(memory, sql, hashed):
    memory.columns["raw.s"] = "N INT64, id INT64, day DATE"
    (read,) = memory.marts(m=(sql, PARTITION)).reads.of(node("m"))
    assert read.watch.hashed == hashed


@pytest.mark.parametrize(
    ("between", "where", "expected"),
    [
        (("FROM raw.s", VIEW), WEEK, "raw.s by day -6..0 via b"),
        (("FROM raw.s", VIEW), "n > 0", "raw.s lookup via b"),
        (("FROM raw.s", VIEW), UNFOLLOWED, "b unwatched"),
        (("FROM marts.p", VIEW), UNFOLLOWED, "p by receipts ..0 open via b"),
        ((MOVING.format("raw.s"), VIEW), WEEK, "b by day -6..0"),
        ((MOVING.format("marts.p"), VIEW), WEEK, "b by day -6..0"),
        (select("day >= @run_date - 1"), WEEK, "raw.s by day -1..0 via b"),
        ("FROM raw.s", WEEK, "b by day -6..0"),
        ((select(), "run_on: monday"), WEEK, "b by day -6..0"),
    ],
)
def test_views_and_dated_tables_are_seen_through_where_a_bound_can_follow(memory, between, where, expected):
    assert reads(memory, summed(where, "marts.b"), b=between, p=DAILY) == [expected]


def test_a_mart_that_takes_its_date_from_a_table_reads_the_days_of_its_partition(memory):
    found = reads(memory, "FROM marts.v", v=("FROM marts.t", VIEW), t=select(WEEK))
    assert found == ["raw.s by day 0..0 via v t"]


def test_a_dated_table_that_only_a_wildcard_names_is_not_seen_through(memory):
    assert reads(memory, summed("n > 0", "`marts.t_*`"), t_a=select()) == ["t_a lookup"]


def test_a_view_on_a_cycle_is_not_seen_through(memory):
    memory.marts(
        m=(summed(WEEK, "marts.a"), PARTITION), a=("FROM marts.b", VIEW), b=("FROM marts.a", VIEW), are_sound=False
    )
    assert [*map(described, memory.reads.of(node("m")))] == ["a by day -6..0"]


@pytest.mark.parametrize(
    ("between", "where", "expected"),
    [
        (select("day <= @run_date", "raw.t"), "s.day = @run_date", ["raw.t lookup via b", "raw.s by day 0..0"]),
        (select("day <= @run_date", "raw.t"), "s.day <= @run_date", ["raw.t lookup via b", "raw.s by day ..0"]),
        (
            select("day <= @run_date", "raw.t"),
            "s.day = @run_date AND b.day <= @run_date",
            ["raw.t by day ..0 via b", "raw.s by day 0..0"],
        ),
        (select("day <= @run_date", "raw.t"), "TRUE", ["raw.t by day ..0 via b", "raw.s lookup"]),
        (select(WEEK, "raw.t"), "s.day = @run_date", ["raw.t by day -6..0 via b", "raw.s by day 0..0"]),
        (select("day <= @run_date", "marts.p"), "s.day = @run_date", ["p by receipts ..0 via b", "raw.s by day 0..0"]),
    ],
)
def test_a_table_of_all_days_so_far_is_a_lookup_beside_a_dated_read(memory, between, where, expected):
    sql = f"SELECT @run_date AS day, b.n FROM raw.s JOIN marts.b USING (id) WHERE {where}"
    assert reads(memory, sql, b=between, p=DAILY) == expected


def test_a_table_that_becomes_a_lookup_keeps_the_columns_that_are_read(memory):
    sql = "SELECT @run_date AS day, b.id FROM raw.s JOIN marts.b USING (id) WHERE s.day = @run_date"
    lookup, _ = memory.marts(m=(sql, PARTITION), b=select("day <= @run_date", "raw.t")).reads.of(node("m"))
    assert lookup.watch == Watch(hashed=("day", "id"))


@pytest.mark.parametrize(
    ("settings", "where", "expected"),
    [
        (PARTITION, "day = @run_date - 1", ["m by receipts -1..-1"]),
        (PARTITION, "ends = @run_date", ["m by receipts ..0 open"]),
        (MERGE, "day = @run_date - 1", []),
    ],
)
def test_a_mart_reads_itself_by_its_partitions_or_not_at_all(memory, settings, where, expected):
    memory.columns["m"] = "day DATE, ends DATE, n INT64"
    assert reads(memory, summed(where, "marts.m"), settings) == expected


@pytest.mark.parametrize(
    ("where", "settings", "expected"),
    [
        (WEEK, "look_back_days: 2", "raw.s by day -2..0"),
        (WEEK, "look_back_days: 0", "raw.s by day 0..0"),
        (WEEK, "look_ahead_days: 2", "raw.s by day -6..2"),
        (WEEK, "look_back_days: 1\npartition_window: [-3, 0]", "raw.s by day -3..0"),
        ("day = @run_date - 5", "look_back_days: 2", "raw.s by day -2..-2"),
        ("day >= @run_date - 9", "look_back_days: 2", "raw.s by day -2..0"),
        ("day >= @run_date - 9", "look_ahead_days: 2", "raw.s lookup"),
        ("n > 0", "look_back_days: 2", "raw.s lookup"),
        (UNFOLLOWED.replace("id", "id + n"), "look_back_days: 2", "raw.s unwatched"),
        (UNFOLLOWED.replace("id", "UNIX_DATE(day) + other"), "look_back_days: 2", "raw.s by day -2..0"),
        (
            "day BETWEEN @run_date - 60 AND @run_date",
            "look_back_days: 2\npartition_grain: month",
            "raw.s by day -60..0",
        ),
        (WEEK, "look_back_days: 40\npartition_grain: month", "raw.s by day -40..0"),
        ("day <= @run_date", "look_back_days: 40\npartition_grain: month", "raw.s by day -40..0"),
    ],
)
def test_the_settings_overrule_the_sql(memory, where, settings, expected):
    assert reads(memory, summed(where), PARTITION + settings) == [expected]


def test_a_look_back_goes_by_the_sources_date_column(memory):
    with_rules(memory, "raw.s: {date_column: day}")
    assert reads(memory, summed(UNFOLLOWED), PARTITION + "look_back_days: 2") == ["raw.s by day -2..0"]


def test_the_inputs_that_the_date_picks_and_does_not_date_are_told(memory):
    sql = " UNION ALL ".join(
        [summed(WEEK), summed(UNFOLLOWED, "raw.t"), summed("day > @run_date", "raw.u"), summed("TRUE", "raw.v")]
    )
    assert unfollowed(memory.marts(m=(sql, PARTITION)).reads.of(node("m"))) == [node("raw.t"), node("raw.u")]


@pytest.mark.parametrize(
    ("sql", "settings", "expected"),
    [
        ("FROM raw.s", PARTITION, True),
        ("FROM raw.s", MERGE, True),
        ("FROM raw.s UNION ALL FROM marts.m", PARTITION, True),
        (summed(WEEK), PARTITION, True),
        ("FROM marts.t", PARTITION, True),
        (select(), PARTITION, False),
        (summed(WEEK), MERGE, False),
        (select("s.day = @run_date", "raw.s JOIN raw.t USING (id, n, day)"), PARTITION, False),
    ],
)
def test_a_snapshot_has_no_dated_read_or_is_dated_by_the_run_date_itself(memory, sql, settings, expected):
    found = memory.marts(m=(sql, settings), t=summed(WEEK)).reads
    assert found.is_snapshot(node("m"), found.of(node("m"))) is expected


@pytest.mark.parametrize(
    ("sql", "path"),
    [
        (summed("day = CURRENT_DATE()"), "sql/m.sql"),
        (summed(WEEK, "marts.v"), "sql/v.sql"),
        (summed("TRUE", "marts.v"), "sql/v.sql"),
        ("SELECT s.day FROM raw.s JOIN marts.v USING (id) WHERE s.day = @run_date", None),
    ],
)
def test_the_clock_counts_unless_it_only_picks_the_rows_of_a_lookup(memory, sql, path):
    found = memory.marts(m=(sql, PARTITION), v=(select("day < CURRENT_DATE()", "raw.t"), VIEW)).reads
    place = found.clock_filter(node("m"), found.of(node("m")))
    assert (place and place.path) == path


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (summed(WEEK), ["raw.s by day -6..0"]),
        (summed(WEEK, "marts.v"), ["raw.s by day -6..0"]),
        (summed("day <= @run_date"), []),
        (summed("day >= @run_date"), []),
        (summed("TRUE"), []),
        (summed(WEEK, "marts.p"), []),
        (summed("TRUE", "marts.dated"), []),
        (f"{summed(WEEK, 'marts.v')} UNION ALL {summed(WEEK, 'marts.t')}", ["raw.s by day -6..0"]),
    ],
)
def test_a_source_is_awaited_where_it_is_bounded_on_both_sides_through_views_and_tables(memory, sql, expected):
    with_rules(memory, "raw.s: {date_column: day}")
    memory.marts(m=(sql, PARTITION), v=("FROM marts.t", VIEW), t="FROM raw.s", p=DAILY, dated=select())
    assert [*map(described, memory.reads.bounded_sources(node("m"), None))] == expected


@pytest.mark.parametrize(
    ("table", "where"),
    [
        ("`raw.e_*` JOIN `raw.f_*` USING (id)", SHARD.format("=")),
        ("`marts.t_*`", SHARD.format("=").replace("_TABLE_SUFFIX", "other")),
    ],
)
def test_no_other_column_that_a_table_lacks_dates_it(memory, table, where):
    found = memory.marts(m=(summed(where, table), PARTITION), t_a="FROM raw.s").reads.of(node("m"))
    assert How.DATED not in {each.how for each in found}


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (WEEK, ["p by receipts -6..0 via v", "raw.t lookup via v"]),
        (UNFOLLOWED, ["p by receipts ..0 open via v", "raw.t lookup via v"]),
    ],
)
def test_a_view_is_seen_through_if_one_of_its_inputs_is_dated(memory, where, expected):
    view = ("SELECT p.day, id, t.n FROM marts.p JOIN raw.t USING (id)", VIEW)
    assert reads(memory, summed(where, "marts.v"), v=view, p=DAILY) == expected


def test_a_view_that_reads_itself_is_followed_only_once(memory):
    memory.marts(m=(summed("TRUE", "marts.v"), PARTITION), v=("FROM marts.v", VIEW), are_sound=False)
    assert [each.via for each in memory.reads.of(node("m"))] == [(node("v"),)]


def test_a_mart_reads_its_own_partitions_in_whichever_time_zone(memory):
    memory.columns["m"] = "day TIMESTAMP, n INT64"
    assert reads(memory, summed("DATE(day, 'Asia/Tokyo') = @run_date - 1", "marts.m")) == ["m by receipts -1..-1"]


def test_a_bound_in_a_time_zone_goes_before_one_in_none(memory):
    with_rules(memory, "raw.s: {date_column: day}").columns["raw.s"] = "day TIMESTAMP, n INT64"
    where = "DATE(day, 'Asia/Tokyo') >= @run_date - 1 AND DATE(day) >= @run_date - 1"
    assert reads(memory, summed(where)) == ["raw.s by day zone:Asia/Tokyo -1..0 open"]


def test_a_partition_mart_that_does_not_exist_yet_is_read_by_date(memory):
    memory.columns["p"] = None
    assert reads(memory, summed("TRUE", "marts.p"), p=DAILY) == ["p by receipts ..0 open"]


def test_the_settings_leave_a_lookup_as_it_is(memory):
    plain = memory.marts(m=("FROM raw.s", PARTITION)).reads.of(node("m"))
    assert memory.marts(m=("FROM raw.s", PARTITION + "look_back_days: 2")).reads.of(node("m")) == plain


@pytest.mark.parametrize(("columns", "expected"), [(None, "by _table_suffix -2..0"), ("n INT64", "unwatched")])
def test_a_look_back_dates_no_shards_whose_suffix_is_known_to_be_no_day(memory, columns, expected):
    memory.columns["raw.e_*"] = columns
    sql = summed("LENGTH(_TABLE_SUFFIX) = EXTRACT(DAY FROM @run_date)", "`raw.e_*`")
    assert reads(memory, sql, PARTITION + "look_back_days: 2") == [f"raw.e_* {expected}"]


def test_a_table_that_the_date_only_labels_is_seen_through_though_nothing_behind_it_is_dated(memory):
    assert reads(memory, select(table="marts.t"), t=summed("TRUE")) == ["raw.s lookup via t"]
