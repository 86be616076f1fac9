"""Which days of a table a query reads. What cannot be proved must be any day."""

from datetime import date
from math import inf

import pytest

from martflow.project.functions import inlined
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.sql.offsets import ANY_DAY, Span
from martflow.sql.references import analyse
from martflow.sql.spans import Bound, bounded_reads, spans_depend_on_date

TABLE = TableName("shop-prod", "marts", "p")
ANY = tuple(ANY_DAY)
TOKYO, NEW_YORK = "zone:Asia/Tokyo", "zone:America/New_York"


def reads(sql, wanted=(), **options):
    return bounded_reads(analyse(sql, "m.sql", "shop-prod"), frozenset(wanted), **options)


def span(sql, form="", **options):
    """The days of marts.p's column `day`, over all the reads of it."""
    spans = [
        next((each.span for each in bounds if (each.column, each.form) == ("day", form)), ANY_DAY)
        for name, bounds in reads(sql, **options)
        if name == TABLE
    ]
    return min(each.first for each in spans), max(each.last for each in spans)


def where(condition):
    return f"SELECT * FROM marts.p WHERE {condition}"


@pytest.mark.parametrize(
    ("condition", "days"),
    [
        ("day = @run_date", (0, 0)),
        ("DATE(day, 'UTC') = @run_date AND id > 0", (0, 0)),
        ("day >= TIMESTAMP(@run_date) AND day < TIMESTAMP(DATE_ADD(@run_date, INTERVAL 1 DAY))", (0, 0)),
        ("FORMAT_DATE('%Y%m%d', day) = FORMAT_DATE('%Y%m%d', @run_date)", (0, 0)),
        ("day BETWEEN DATE_SUB(@run_date, INTERVAL 2 * 3 DAY) AND @run_date", (-6, 0)),
        ("day > @run_date - INTERVAL 2 WEEK AND @run_date >= day", (-14, 0)),
        ("DATE(day) > @run_date - 7", (-6, inf)),
        ("day IN (@run_date, DATE_ADD(@run_date, INTERVAL -1 YEAR))", (-366, 0)),
        ("day + 3 = @run_date", (-3, -3)),
        ("(day = @run_date OR day = @run_date - 7) AND id > 0", (-7, 0)),
        ("DATE_TRUNC(day, MONTH) = DATE_TRUNC(@run_date, MONTH)", (-30, 30)),
        ("FORMAT_DATE('%Y%m', day) = FORMAT_DATE('%Y%m', @run_date)", (-30, 30)),
        ("day >= DATE_TRUNC(DATE_SUB(@run_date, INTERVAL 1 DAY), WEEK(MONDAY))", (-7, inf)),
        ("day >= TIMESTAMP_SUB(TIMESTAMP(@run_date), INTERVAL 36 HOUR)", (-2, inf)),
        ("DATE(TIMESTAMP_ADD(day, INTERVAL 9 HOUR)) = @run_date", (-1, 0)),
        ("DATE(day, zone) = @run_date", (-1, 1)),
        ("day IN UNNEST(GENERATE_DATE_ARRAY(@run_date - 2, @run_date))", (-2, 0)),
        ("day IN UNNEST(GENERATE_DATE_ARRAY('2020-01-01', @run_date))", (-inf, 0)),
        ("day < DATE_TRUNC(@run_date, MONTH) + INTERVAL 1 MONTH", (-inf, 30)),
        ("NOT day > @run_date", (-inf, 0)),
        ("DATE_DIFF(@run_date, day, DAY) BETWEEN 0 AND 6", (-6, 0)),
        ("@run_date IS NULL OR day = @run_date", (0, 0)),
        ("day = @run_date OR (@run_date IS NULL AND id > 0)", (0, 0)),
        ("IF(@run_date IS NULL, TRUE, day = @run_date)", (0, 0)),
        ("day = IF(id > 0, @run_date, ERROR('no'))", (0, 0)),
        ("day = COALESCE(@run_date, CURRENT_DATE())", (0, 0)),
        ("day >= GREATEST(@run_date - 7, '2020-01-01')", (-7, inf)),
        ("day <= GREATEST(@run_date, signed_up)", ANY),
        ("day = COALESCE(signed_up, @run_date)", ANY),
        ("COALESCE(day, @run_date) = @run_date", ANY),
        ("day = @run_date OR id = 1", ANY),
        ("NOT day = @run_date", ANY),
        ("id = 1 AND signed_up = @run_date", ANY),
        ("day >= DATE_SUB(@run_date, INTERVAL n DAY)", ANY),
        ("day >= '2020-01-01'", ANY),
        ("FORMAT_DATE('%d/%m/%Y', day) <= FORMAT_DATE('%d/%m/%Y', @run_date)", ANY),
    ],
)
def test_a_condition_proves_which_days_are_read(condition, days):
    assert span(where(condition)) == days


@pytest.mark.parametrize(
    ("condition", "form"),
    [
        ("DATE(day, 'Asia/Tokyo') = @run_date", TOKYO),
        ("DATE(day, 'America/New_York') = @run_date", NEW_YORK),
        ("DATE(day, '+09:00') = @run_date", "zone:+09:00"),
        ("DATE(DATETIME(day, 'Asia/Tokyo')) = @run_date", TOKYO),
        ("EXTRACT(DATE FROM day AT TIME ZONE 'Asia/Tokyo') = @run_date", TOKYO),
        (
            "day >= TIMESTAMP(@run_date, 'America/New_York') AND day < TIMESTAMP(@run_date + 1, 'America/New_York')",
            NEW_YORK,
        ),
        ("TIMESTAMP_TRUNC(day, DAY, 'Asia/Tokyo') = TIMESTAMP(@run_date, 'Asia/Tokyo')", TOKYO),
        ("FORMAT_TIMESTAMP('%F', day, 'Asia/Tokyo') = CAST(@run_date AS STRING)", TOKYO),
        ("DATE(TIMESTAMP(day), 'Asia/Tokyo') = @run_date", f"utc {TOKYO}"),
        ("day = CAST(@run_date AS STRING)", "text:%Y-%m-%d"),
        ("SUBSTR(day, 1, 10) = FORMAT_DATE('%F', @run_date)", "text:%Y-%m-%d"),
        ("STARTS_WITH(day, CAST(@run_date AS STRING))", "text:%Y-%m-%d"),
        ("day = FORMAT_DATE('%Y%m%d', @run_date)", "text:%Y%m%d"),
        ("day = FORMAT_DATE('%y%m%d', @run_date)", "text:%y%m%d"),
        ("day = REPLACE(CAST(@run_date AS STRING), '-', '')", "text:%Y%m%d"),
        ("day = CAST(FORMAT_DATE('%Y%m%d', @run_date) AS INT64)", "text:%Y%m%d"),
        ("SAFE.PARSE_DATE('%Y%m%d', CAST(day AS STRING)) = @run_date", "text:%Y%m%d"),
        ("PARSE_DATE('%d/%m/%Y', day) = @run_date", "text:%d/%m/%Y"),
        ("day = CONCAT('intraday_', FORMAT_DATE('%Y%m%d', @run_date))", "text:intraday_%Y%m%d"),
        ("DATE(TIMESTAMP_SECONDS(day)) = @run_date", "unix:seconds"),
        ("DATE(TIMESTAMP_SECONDS(DIV(day, 1000))) = @run_date", "unix:millis"),
        ("DATE(TIMESTAMP_MICROS(day), 'Asia/Tokyo') = @run_date", f"unix:micros {TOKYO}"),
        (
            "day BETWEEN UNIX_SECONDS(TIMESTAMP(@run_date)) AND UNIX_SECONDS(TIMESTAMP(@run_date)) + 86399",
            "unix:seconds",
        ),
        ("day = UNIX_DATE(@run_date)", "unix:days"),
    ],
)
def test_a_day_in_any_form_is_exact(condition, form):
    assert reads(where(condition)) == {(TABLE, frozenset([Bound("day", Span(0, 0), form=form)]))}
    assert not spans_depend_on_date(analyse(where(condition), "m.sql", "shop-prod"), frozenset())


@pytest.mark.parametrize(
    ("condition", "run_date", "days"),
    [
        ("DATE_TRUNC(day, MONTH) = DATE_TRUNC(@run_date, MONTH)", date(2024, 2, 10), (-9, 19)),
        ("DATE_TRUNC(day, MONTH) < DATE_TRUNC(@run_date, MONTH)", date(2024, 2, 10), (-inf, -10)),
        ("day BETWEEN DATE_TRUNC(@run_date, WEEK) AND LAST_DAY(@run_date, WEEK)", date(2025, 3, 10), (-1, 5)),
        ("DATE_TRUNC(day, ISOWEEK) = @run_date", date(2025, 3, 10), (0, 6)),
        ("LAST_DAY(day) = LAST_DAY(@run_date)", date(2025, 3, 10), (-9, 21)),
        ("EXTRACT(YEAR FROM day) = EXTRACT(YEAR FROM @run_date)", date(2025, 1, 3), (-2, 362)),
        ("day = DATE_SUB(@run_date, INTERVAL 1 MONTH)", date(2025, 3, 31), (-31, -31)),
        ("DATE_ADD(day, INTERVAL 1 MONTH) = @run_date", date(2025, 2, 28), (-31, -28)),
        ("DATE_DIFF(@run_date, day, MONTH) = 1", date(2025, 3, 10), (-37, -10)),
    ],
)
def test_months_and_weeks_are_exact_for_a_given_date(condition, run_date, days):
    assert span(where(condition), run_date=run_date) == days
    assert spans_depend_on_date(analyse(where(condition), "m.sql", "shop-prod"), frozenset())


@pytest.mark.parametrize(("run_date", "last"), [(date(2025, 3, 8), 0), (date(2025, 3, 9), 1), (None, 1)])
def test_24_hours_reach_into_the_next_day_when_the_clocks_go_forward(run_date, last):
    sql = where("day < TIMESTAMP_ADD(TIMESTAMP(@run_date, 'America/New_York'), INTERVAL 24 HOUR)")
    assert span(sql, NEW_YORK, run_date=run_date) == (-inf, last)


@pytest.mark.parametrize(
    ("query", "days"),
    [
        ("DECLARE d DATE DEFAULT @run_date; DECLARE n DEFAULT 2; FROM marts.p WHERE day BETWEEN d - n AND d", (-2, 0)),
        ("DECLARE day DATE DEFAULT @run_date; FROM marts.p WHERE p.day = day", ANY),
        ("WITH x AS (SELECT @run_date - 2 AS since) SELECT p.* FROM marts.p, x WHERE day >= since", (-2, inf)),
        ("WITH x AS (SELECT 2 AS back) SELECT p.* FROM marts.p, x WHERE day = @run_date - back", (-2, -2)),
        ("WITH x AS (SELECT @run_date AS d) SELECT * FROM marts.p WHERE day = (SELECT d FROM x)", (0, 0)),
        (
            "WITH x AS (SELECT day AS d, SUM(n) AS n FROM marts.p GROUP BY 1) SELECT * FROM x WHERE d = @run_date",
            (0, 0),
        ),
        ("WITH x AS (SELECT MAX(day) AS day FROM marts.p) SELECT * FROM x WHERE day = @run_date", ANY),
        ("WITH x AS (FROM marts.q WHERE day = @run_date) SELECT * FROM x LEFT JOIN marts.p USING (day)", (0, 0)),
        ("WITH x AS (FROM marts.q WHERE day = @run_date) SELECT * FROM marts.p LEFT JOIN x USING (day)", ANY),
        ("WITH unused AS (FROM marts.p) SELECT * FROM marts.p WHERE day = @run_date", (0, 0)),
        ("FROM marts.p WHERE day = (SELECT MAX(day) FROM marts.q WHERE day <= @run_date)", (-inf, 0)),
        ("SELECT * FROM UNNEST([@run_date, @run_date - 7]) AS d LEFT JOIN marts.p ON day = d", (-7, 0)),
        ("SELECT * FROM (SELECT * FROM marts.p ORDER BY day LIMIT 3) WHERE day = @run_date", ANY),
        ("SELECT * FROM (SELECT * REPLACE (day + 1 AS day) FROM marts.p) WHERE day = @run_date", (-1, -1)),
        ("SELECT * FROM (SELECT day, SUM(n) OVER (ORDER BY day) AS n FROM marts.p) WHERE day = @run_date", ANY),
        ("SELECT * FROM (SELECT day, SUM(n) OVER (PARTITION BY day) AS n FROM marts.p) WHERE day = @run_date", (0, 0)),
        (
            "FROM (SELECT day, SUM(n) OVER w AS n FROM marts.p WINDOW w AS (PARTITION BY day)) WHERE day = @run_date",
            (0, 0),
        ),
        ("SELECT day, LAG(n) OVER (ORDER BY day) AS n FROM marts.p QUALIFY day = @run_date", ANY),
        ("SELECT DATE(day) AS d, SUM(n) AS n FROM marts.p GROUP BY d HAVING d = @run_date", (0, 0)),
        ("SELECT a.day FROM marts.p AS a JOIN marts.p AS b USING (day) WHERE a.day = @run_date", (0, 0)),
        ("SELECT day FROM marts.p AS a LEFT JOIN marts.p AS b USING (day) WHERE day = @run_date", (0, 0)),
        ("SELECT a.day FROM marts.p AS a JOIN marts.p AS b USING (id) WHERE a.day = @run_date", ANY),
        ("FROM marts.p a JOIN marts.p b ON b.day BETWEEN a.day - 2 AND a.day WHERE a.day = @run_date", (-2, 0)),
        ("SELECT a.day FROM marts.p a LEFT JOIN marts.p b ON a.day = @run_date AND b.day = @run_date", ANY),
        ("SELECT a.day FROM marts.p a FULL JOIN marts.p b ON a.day = @run_date AND b.day = @run_date", ANY),
        (
            "SELECT (SELECT SUM(n) FROM marts.p b WHERE b.day = a.day - 1) FROM marts.p a WHERE a.day = @run_date",
            (-1, 0),
        ),
        ("FROM (SELECT day AS d FROM marts.p UNION ALL SELECT day + 1 AS e FROM marts.p) WHERE d = @run_date", (-1, 0)),
        ("FROM (SELECT * FROM marts.q UNION ALL SELECT * FROM marts.p) WHERE day = @run_date", ANY),
        ("WITH x AS (FROM marts.p) SELECT (SELECT SUM(n) FROM x) AS n FROM x WHERE day = @run_date", ANY),
        ("FROM marts.p UNPIVOT (v FOR k IN (id, n)) WHERE day = @run_date", (0, 0)),
        ("FROM marts.p UNPIVOT (day FOR k IN (day, signed_up)) WHERE day = @run_date", ANY),
        ("FROM (SELECT id, n FROM marts.p WHERE day = @run_date) PIVOT (SUM(n) FOR id IN (1, 2))", (0, 0)),
        ("WITH x AS (FROM marts.p) FROM x, ML.PREDICT(MODEL m.m, TABLE x) WHERE x.day = @run_date", ANY),
        ("CREATE TEMP FUNCTION f(d DATE) AS (d - 2); FROM marts.p WHERE day = f(f(@run_date))", (-4, -4)),
        ("CREATE TEMP FUNCTION f(a DATE, b DATE) AS (a <= b); FROM marts.p WHERE f(day, @run_date)", (-inf, 0)),
        (
            "CREATE TEMP FUNCTION f(d DATE) AS ((SELECT SUM(n) FROM marts.p WHERE day = d));"
            "SELECT f(@run_date) - f(@run_date - 7) AS n",
            (-7, 0),
        ),
        ("FROM marts.p |> ORDER BY day |> LIMIT 1 |> WHERE day = @run_date", ANY),
    ],
)
def test_a_proof_follows_names_and_joins_and_stops_at_what_mixes_days(query, days):
    assert span(query) == days


def test_a_bare_name_among_several_tables_is_not_sure():
    found = reads("FROM marts.p JOIN marts.q USING (id) WHERE day = @run_date")
    assert {bounds for _, bounds in found} == {frozenset([Bound("day", Span(0, 0), is_sure=False)])}


@pytest.mark.parametrize(
    ("item", "wanted_form", "form", "days"),
    [
        ("day + 1", "", "", (-401, 2)),
        ("day", TOKYO, TOKYO, (-400, 3)),
        ("DATE(day, 'Asia/Tokyo')", "", TOKYO, (-400, 3)),
        ("TIMESTAMP_TRUNC(day, HOUR)", TOKYO, TOKYO, (-400, 3)),
        ("TIMESTAMP(day, 'Asia/Tokyo')", TOKYO, "", (-400, 3)),
        ("FORMAT_DATE('%Y%m%d', day)", "text:%Y%m%d", "", (-400, 3)),
        ("PARSE_DATE('%Y%m%d', day)", "", "text:%Y%m%d", (-400, 3)),
    ],
)
def test_a_bound_on_the_result_is_pushed_down_with_its_form(item, wanted_form, form, days):
    wanted = [Bound("d", Span(-400, 3), form=wanted_form)]
    assert span(f"SELECT {item} AS d FROM marts.p", form, wanted=wanted) == days


@pytest.mark.parametrize(
    ("query", "days"),
    [
        (where("day > @run_date - 7"), (-6, inf)),
        (where("CAST(day AS STRING) = CAST(@run_date AS STRING)"), (0, 0)),
        ("FROM (SELECT * FROM marts.q UNION ALL SELECT * FROM marts.p) WHERE seen = @run_date", (0, 0)),
        ("DECLARE signed_up DEFAULT @run_date; FROM marts.p WHERE day = signed_up", ANY),
    ],
)
def test_schemas_settle_what_the_sql_alone_cannot(query, days):
    schemas = {
        TABLE: [Field("day", "DATE"), Field("signed_up", "DATE")],
        TableName("shop-prod", "marts", "q"): [Field("seen", "DATE"), Field("since", "DATE")],
    }
    assert span(query, schemas=schemas) == days


@pytest.mark.parametrize(
    ("query", "days"),
    [
        ("SELECT * FROM marts.recent(@run_date, 6)", (-6, 0)),
        ("SELECT * FROM marts.outer_one(@run_date - 1)", (-3, -1)),
        ("SELECT * FROM marts.recent(DATE '2030-01-01', 9999) WHERE day = @run_date", (0, 0)),
        ("SELECT * FROM marts.p WHERE day = marts.before(@run_date)", (-1, -1)),
    ],
)
def test_a_proof_follows_the_projects_functions(folder, query, days):
    marts = (
        folder.marts(
            p="SELECT @run_date AS day",
            recent="CREATE TABLE FUNCTION marts.recent(d DATE, back INT64) AS "
            "WITH x AS (SELECT * FROM marts.p WHERE day BETWEEN DATE_SUB(d, INTERVAL back DAY) AND d) SELECT * FROM x",
            outer_one="CREATE TABLE FUNCTION marts.outer_one(d DATE) AS SELECT * FROM marts.recent(d, 2)",
            before="CREATE FUNCTION marts.before(d DATE) AS (d - 1)",
            m=query,
        )
        .load()
        .marts
    )
    assert span(inlined(marts["shop-prod.marts.m"], marts).sql) == days
