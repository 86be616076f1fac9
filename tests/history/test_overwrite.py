"""Mode overwrite replaces the partitions for which a run has rows, and partition_batches keeps a window's days apart."""

import random

import pytest

from tests.helpers import on_both, on_duckdb
from tests.history.steps import errors_of_check, succeeds
from tests.planning.stored import march

OVERWRITE = "mode: overwrite\npartition_by: happened\n"
LOADS = "SELECT NULLIF(DATE '2025-01-01' + id, '2025-01-01') AS happened, n FROM raw.s WHERE day = @run_date"


@on_both
@pytest.mark.slow
@pytest.mark.parametrize("grain", ["day", "month"])
def test_each_partition_has_the_rows_of_the_last_date_that_gave_any(site, grain):
    rng, loads = random.Random(grain), []
    site.marts(m=(LOADS, f"{OVERWRITE}partition_grain: {grain}"))

    def partition(offset):
        return offset if grain == "day" or offset == 0 else 1 + (offset > 30) + (offset > 58)

    def in_plain_python():
        latest = {partition(offset): day for day, offset, _ in sorted(loads)}
        return sorted((n,) for day, offset, n in loads if latest[partition(offset)] == day)

    for day in range(1, 6):
        # Some rows come a night late, so that the dates since then are taken in again.
        for loaded in [day] * rng.randint(1, 3) + [day - 1] * (day % 2 == 0):
            loads.append((march(loaded), rng.choice([0, 1, 2, 40, 41, 70]), len(loads)))
        succeeds(site.load("s", loads).run(march(day)))
        assert site.rows("SELECT n FROM marts.m") == in_plain_python()


@on_duckdb
def test_batches_rank_each_day_of_the_window_alone(site):
    ranked = (
        "SELECT day, RANK() OVER (ORDER BY n) AS place, '@run_date' AS t FROM raw.s WHERE day = @run_date -- Mine.\n;"
    )
    site.marts(m=(ranked, "mode: partition\npartition_by: day\npartition_window: [-1, 1]\npartition_batches: true"))
    succeeds(site.load("s", [(march(day), 1, day) for day in range(1, 6)]).run(march(3)))
    assert site.rows("SELECT * FROM marts.m") == [(march(day), 1, "@run_date") for day in (2, 3, 4)]


@on_duckdb
def test_batches_take_no_declarations(site):
    site.marts(
        m=("DECLARE d DATE DEFAULT @run_date; SELECT d", "mode: partition\npartition_by: d\npartition_batches: true")
    )
    assert "no declarations" in errors_of_check(site)
