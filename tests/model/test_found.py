"""Faults that the random model has found, each cut down to a short story."""

from tests.helpers import on_both_in_ci
from tests.model.stories import DAILY, backfill, load, numbers
from tests.planning.stored import PARTITION

pytestmark = on_both_in_ci
STAMPED = "SELECT @run_date AS day, SUM(n) AS n FROM raw.s"
DAILY_OF_PARENT = (DAILY[0].replace("raw.s", "marts.parent"), PARTITION)


def test_a_backfill_stages_a_table_whose_rows_are_dated_by_the_run_date(site):
    load(site, {1: 1, 2: 2}).marts(parent=STAMPED, daily=DAILY_OF_PARENT)
    assert backfill(site, 1, 2).result == "succeeded"
    assert numbers(site, "daily") == [3, 3]
