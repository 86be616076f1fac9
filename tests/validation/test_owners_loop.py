"""From a failed night, through `validate`, to the next run."""

import base64
import re
from datetime import timedelta
from unittest import mock

import pytest

from martflow.reporting.validation import validation_page
from martflow.review.check.run import check_locally
from tests.driver import Site
from tests.helpers import DAY, on_both, on_duckdb

NEXT = DAY + timedelta(1)


def at_least(least, more=""):
    return (
        f"expectations: [{{type: expect_column_values_to_be_between, kwargs: {{column: n, min_value: {least}{more}}}}}]"
    )


def guard(site, text):
    site.folder.write({f"expectations/{site.bench.dataset}/m.yml": text})
    return site


def validate(site, *options):
    with mock.patch("martflow.cli.validate.connect", site.connect):
        (node,) = site.folder.cli("validate", "--json", *options).json["nodes"]
    return node["status"], node["message"].splitlines()[0].partition(" Checked ")[2]


@on_both
def test_validate_checks_the_rejected_rows_while_they_are_the_newest(bench):
    site = guard(Site(bench).load("s", [(DAY, 1, 5)]).marts(m="FROM raw.s"), at_least(0))
    site.run(DAY)
    site.load("s", [(DAY, 1, -7)]).run(NEXT)
    rejected = "the unpublished rows that were rejected for 2025-03-11."
    assert validate(site) == ("failed", rejected)
    assert validate(site, "--published") == ("succeeded", "the published rows.")
    assert validate(guard(site, at_least(-9))) == ("succeeded", rejected)
    site.run(NEXT, resume=True)
    assert validate(site) == ("succeeded", "the published rows.")


@on_duckdb
def test_a_rejected_date_is_checked_though_a_later_one_was_published(bench):
    mart = ("FROM raw.s WHERE day = @run_date", "mode: partition\npartition_by: day")
    site = guard(Site(bench).load("s", [(DAY, 1, -7), (NEXT, 1, 5)]).marts(m=mart), at_least(0))
    site.run(DAY, NEXT, select=["m"])
    assert validate(site) == ("failed", "the unpublished rows that were rejected for 2025-03-10.")
    assert validate(site, "--date", str(NEXT)) == ("succeeded", "the published rows.")


@on_duckdb
def test_a_rejected_view_is_checked_on_the_rows_of_the_moment(bench):
    site = guard(Site(bench).load("s", [(DAY, 1, -7)]).marts(m=("FROM raw.s", "mode: view")), at_least(0))
    site.run(DAY)
    assert validate(site)[0] == "failed"
    assert validate(site.load("s", [(DAY, 1, 7)])) == (
        "succeeded",
        "the unpublished rows that were rejected for 2025-03-10.",
    )


def suite_of(driven):
    (outcome,) = (each for each in driven.run.snapshot().outcomes.values() if each.findings)
    return outcome, validation_page(driven.run.days[0], outcome)


@on_duckdb
def test_a_pass_under_mostly_says_how_many_rows_it_let_through(bench):
    site = Site(bench).load("s", [(DAY, key, key - 3) for key in range(100)]).marts(m="FROM raw.s")
    outcome, page = suite_of(guard(site, at_least(0, ", mostly: 0.9")).start(DAY).finish())
    assert outcome.message == "1 expectation met; mostly let through 3 unexpected rows (n)."
    assert "### Let through by mostly" in page


@on_both
def test_every_number_is_plotted_but_a_value_that_may_not_travel(bench):
    site = guard(
        Site(bench).marts(m="FROM raw.s"),
        """expectations:
        - {type: expect_table_row_count_to_be_between, kwargs: {min_value: 1}}
        - {type: expect_column_values_to_be_between, kwargs: {column: n, max_value: 5}, severity: warning}
        - {type: expect_column_values_to_be_between, kwargs: {column: n, max_value: 99}}
        - {type: expect_column_max_to_be_between, kwargs: {column: n, max_value: 99}}""",
    )

    def points(day, rows):
        _, page = suite_of(site.load("s", rows).start(day).finish())
        plots = (base64.b64decode(each).decode() for each in re.findall(r"base64,(.*)\)", page))
        return [re.findall(r'<circle[^>]* r="(\d)"', plot) for plot in plots]

    met, unmet = "4", "6"
    assert points(DAY, [(DAY, 1, 7)]) == [[unmet], [met], [met]]
    site.setting("samples = true")
    assert points(NEXT, [(DAY, 1, 1), (DAY, 2, 2)]) == [[met, met], [unmet, met], [met, met], [met]]


@pytest.mark.parametrize(
    ("kind", "kwargs", "expected"),
    [
        ("max", "column: day, max_value: 2025/03/04", "day is DATE, and '2025/03/04' is not. Write it as 2025-01-31."),
        (
            "values",
            "column: seen, min_value: 4.3.2025 10:00, max_value: 2025-03-05",
            "seen is TIMESTAMP, and '4.3.2025 10:00' is not. Write it as 2025-01-31 09:30:00+09:00.",
        ),
        ("sum", "column: n, min_value: '1,5'", "n is INT64, and '1,5' is not. Write it as 1.5."),
    ],
)
def test_a_bound_that_cannot_be_read_is_explained_by_its_columns_type(folder, kind, kwargs, expected):
    suite = f"expectations: [{{type: expect_column_{kind}_to_be_between, kwargs: {{{kwargs}}}}}]"
    rows = "n,day,seen\n1,2025-03-04,2025-03-04 10:00:00+00:00\n"
    folder.marts(m="FROM raw.s").write({"data/raw/s.csv": rows, "expectations/raw/s.yml": suite})
    (error,) = check_locally(folder.load(), "local").errors
    assert error.message.endswith(expected)
    assert expected in folder.cli("validate", "--json").nodes["suite:raw.s"]["message"]
