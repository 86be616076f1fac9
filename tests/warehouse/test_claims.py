"""A partition's rows and its receipt are written by two statements. No kill and no rival can part them unseen."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import count

import pytest

from martflow.run.increment_build import build_alone
from martflow.run.mart_build import MartBuild, until_not_overtaken
from martflow.state.receipts import OvertakenError
from martflow.warehouse.ledger import read_ledger
from martflow.warehouse.stop import Stop
from tests.driver import Killed, Site
from tests.helpers import DAY
from tests.history.steps import failure, succeeds
from tests.model.stories import listed
from tests.planning.stored import PARTITION, march

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("bench", ["bigquery"], indirect=True)]
# After the claim come a look at the ledger, the job, two requests for its end, and then the receipt.
MISHAPS = [
    *((-1, True, 5), (-1, True, 999), (0, True, 3), (1, True, 3)),
    *((1, True, 999), (4, False, 0), (4, True, 0), (4, True, 999)),
]
"""Each: how many requests after the claim, whether a rival then writes, and how many more until a kill."""


@pytest.fixture
def site(bench):
    return Site(bench)


def write(site, day, rows, hook=lambda: None):
    """Each writer gives another count of rows, so a receipt tells whose it is."""
    project = site.folder.load()
    sql = f"SELECT @run_date AS day, n FROM UNNEST(GENERATE_ARRAY(1, {rows})) AS n"
    with suppress(Killed, OvertakenError), site.connect(project, project.settings.target, hook) as warehouse:
        build = MartBuild(warehouse, replace(project.marts[site.prefix + "m"], sql=sql, trees={}), Stop())
        until_not_overtaken(lambda: build_alone(build, day), Stop())


def state_of(site, day):
    """The count that its receipt vouches for, the count in the table, and the claims."""
    mart, warehouse = site.folder.load().marts[site.prefix + "m"], site.bench.warehouse
    ledger = read_ledger(warehouse, mart, mart.name, warehouse.describe(mart.name, Stop()), Stop())
    receipt = ledger.history.receipts.get(day)
    ((held,),) = site.bench.rows(f"SELECT COUNT(*) FROM marts.m WHERE day = '{day}'")
    return receipt.rows if receipt and not receipt.mark else None, held, ledger.claims


@pytest.mark.parametrize("is_rewrite", [False, True])
def test_a_receipt_never_vouches_for_another_writers_rows(site, is_rewrite):
    site.marts(m=("SELECT @run_date AS day, 1 AS n", PARTITION))
    write(site, DAY, 1)
    methods, seen = [], set()
    write(site, DAY - timedelta(days=not is_rewrite), 2, lambda: methods.append(site.bench.stand_in.calls[-1][0]))
    for turn, (after_the_claim, has_a_rival, until_the_kill) in enumerate(MISHAPS[is_rewrite :: 1 + is_rewrite]):
        day, sent = DAY if is_rewrite else DAY + timedelta(days=turn + 1), count()
        moment = methods.index("PATCH") + after_the_claim

        def meddle(day=day, sent=sent, moment=moment, has_a_rival=has_a_rival, killed_at=moment + until_the_kill):
            if (number := next(sent)) == moment and has_a_rival:
                write(site, day, 100 + moment)
            if number >= killed_at:
                raise Killed

        write(site, day, 10 + turn, meddle)
        vouched, held, _ = state_of(site, day)
        assert vouched in (None, held), turn
        seen.add(vouched is None)
        if vouched is None:
            write(site, day, 3)
            assert state_of(site, day) == (3, 3, ())
    assert seen == {False, True}


def test_a_backfills_neighbouring_dates_share_a_statement_and_a_bad_one_fails_alone(site):
    sql = "SELECT IF(n = 99, day - 1, day) AS day, id, n FROM raw.s WHERE day = @run_date -- One day."
    rows = [(march(day), key, day) for day in range(1, 9) for key in range(day % 3)]
    site.marts(m=(sql, PARTITION + "require_partition_filter: true")).load("s", rows)
    summary = succeeds(site.run(march(1), march(8), select=["m"]))
    assert site.rows("SELECT * FROM marts.m WHERE day > '2000-01-01'") == rows
    assert [day.outcomes[site.prefix + "m"].rows for day in summary.days] == [day % 3 for day in range(1, 9)]
    own = [each.sql.split()[0] for each in site.bench.stand_in.statements if each.labels.get("mart", "").endswith("-m")]
    assert own[own.index("COMMIT") + 1 :] == ["MERGE", "SELECT", "MERGE"]
    assert listed(site) == {}

    site.load("s", [(day, key, 99 if day == march(5) else 0) for day, key, _ in rows])
    assert "2 rows outside 2025-03-05" in failure(site.run(march(3), march(6), select=["m"]))
    kept = {day.day: n for day, _, n in site.rows("SELECT * FROM marts.m WHERE day > '2000-01-01'")}
    assert kept == {1: 1, 2: 2, 4: 0, 5: 5, 7: 7, 8: 8}
