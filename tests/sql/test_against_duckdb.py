"""Changing what a query is proved not to read must not change its result. MARTFLOW_SQL_SEEDS=200 tries more."""

import os
import random
from collections import Counter
from datetime import date, timedelta

import pytest

from martflow.sql.columns_read import columns_read
from martflow.sql.edits import replace_tables
from martflow.sql.names import TableName
from martflow.sql.offsets import Span
from martflow.sql.references import analyse
from martflow.sql.spans import Bound, bounded_reads
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop
from tests.sql import queries
from tests.sql.queries import Queries
from tests.sql.rows import FIELDS, day_held, random_rows

TABLES = [TableName.parse(name, "shop-prod") for name in queries.TABLES]
# The clocks change in New York on the first two. The others end or start a month.
DATES = [date(2025, 3, 9), date(2025, 11, 2), date(2024, 3, 31), date(2025, 2, 28), date(2025, 1, 1)]
seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("MARTFLOW_SQL_SEEDS", "5"))))


class Tables:
    """Each holds twice its rows: those at even places, and others that can stand in for them."""

    def __init__(self, warehouse, seed, count, names=TABLES):
        self.warehouse, self.rng, self.today = warehouse, random.Random(seed), DATES[seed % len(DATES)]
        self.rows = {name: random_rows(self.rng, self.today, 2 * count) for name in names}
        for name, rows in self.rows.items():
            warehouse.append(name, FIELDS, rows)

    def result(self, sql, is_kept=lambda name, row: row["place"] % 2 == 0, changes=lambda name: ""):
        replacements = {}
        for name, rows in self.rows.items():
            mask = "".join("y" if is_kept(name, row) else "n" for row in rows)
            replacements[name] = f"(SELECT * {changes(name)} FROM `{name}` WHERE SUBSTR('{mask}', place + 1, 1) = 'y')"
        text = replace_tables(sql, analyse(sql, "m.sql", "shop-prod"), replacements)
        return Counter(map(tuple, self.warehouse.query(Query(text, {"run_date": self.today}), Stop()).values))

    def is_within(self, row, bound):
        day = day_held(row[bound.column], bound.form)
        return day is None or bound.span.first <= (day - self.today).days <= bound.span.last

    def with_other_rows_outside(self, sql, reads):
        def is_kept(name, row):
            matters = any(all(self.is_within(row, each) for each in bounds) for read, bounds in reads if read == name)
            return row["place"] % 2 == (0 if matters else 1)

        return self.result(sql, is_kept)

    def reads(self, sql, wanted=()):
        """As proved with and without the date and the schemas."""
        analysed, schemas = analyse(sql, "m.sql", "shop-prod"), dict.fromkeys(TABLES, FIELDS)
        options = [(None, None), (self.today, self.rng.choice([None, schemas]))]
        return {frozenset(bounded_reads(analysed, frozenset(wanted), *each)) for each in options}


@pytest.fixture
def warehouse(folder):
    with folder.warehouse() as opened:
        yield opened


@seeds
def test_no_row_outside_the_span_of_a_condition_counts(warehouse, seed):
    tables = Tables(warehouse, seed, 300, TABLES[:1])
    for _ in range(20):
        sql = Queries(tables.rng).filtered()
        expected = tables.result(sql)
        for reads in tables.reads(sql):
            assert tables.with_other_rows_outside(sql, reads) == expected, (sql, reads)


@seeds
def test_no_row_outside_a_span_changes_the_wanted_rows_of_a_nested_query(warehouse, seed):
    tables = Tables(warehouse, seed, 60)
    for draw in [Queries.nested] * 4 + [Queries.shallow] * 20:
        sql, wanted = draw(Queries(tables.rng)), tables.rng.choice([[], [Bound("day", Span(-1, 0))]])
        days = [tables.today - timedelta(days=1), tables.today]

        def among_wanted(result, wanted=wanted, days=days):
            return {row: count for row, count in result.items() if not wanted or row[0] in days}

        expected = among_wanted(tables.result(sql))
        for reads in tables.reads(sql, wanted):
            assert among_wanted(tables.with_other_rows_outside(sql, reads)) == expected, (sql, reads)


@seeds
def test_no_column_that_is_not_read_changes_the_wanted_column(warehouse, seed):
    tables = Tables(warehouse, seed, 60)
    for draw in [Queries.nested] * 3 + [Queries.shallow] * 6:
        sql, place = draw(Queries(tables.rng)), tables.rng.randrange(4)
        read = columns_read(analyse(sql, "m.sql", "shop-prod"), frozenset([("day", "seen", "id", "n")[place]]))

        def changes(name, read=read):
            unread = [each for each in FIELDS if read.get(name) is not None and each.name not in read[name]]
            blanks = ", ".join(f"CAST(NULL AS {each.type}) AS {each.name}" for each in unread)
            return f"REPLACE ({blanks})" if blanks else ""

        before, after = (
            Counter(row[place] for row in each.elements())
            for each in (tables.result(sql), tables.result(sql, changes=changes))
        )
        assert after == before, (sql, read)
