from datetime import UTC, date, datetime, time
from decimal import Decimal

from martflow.sql.names import TableName
from martflow.warehouse.stop import Stop
from tests.helpers import on_both_in_ci

EVERY_TYPE = (
    "id,code,name,share,price,is_on,day,at,local,clock,blob,Order Date\n"
    '1,007,"it\'s a \\n ""b"", |~^\nc @run_date",0.1,10.50,true,2025/1/2,2025-01-02 09:00+09:00,2025-01-02T03:04:05.6,9:30,AAE=,東\n'
    '2,010,"",1e+300,100,false,,,,,,\n'
    "-9223372036854775808,,,,0,,,,,,,\n"
)


@on_both_in_ci
def test_a_seed_has_the_same_rows_and_types_on_each_warehouse(bench):
    bench.folder.write({"sql/t.csv": EVERY_TYPE})
    assert bench.build("t", settings="columns: {price: NUMERIC, clock: TIME, BLOB: BYTES}") == 3
    fields = bench.warehouse.describe(TableName(bench.project, bench.dataset, "t"), Stop()).fields
    assert [each.type for each in fields] == [
        *("INT64", "STRING", "STRING", "FLOAT64", "NUMERIC", "BOOL"),
        *("DATE", "TIMESTAMP", "DATETIME", "TIME", "BYTES", "STRING"),
    ]
    assert bench.rows("SELECT * FROM marts.t") == [
        (-(2**63), None, None, None, 0, *[None] * 7),
        (
            *(1, "007", 'it\'s a \\n "b", |~^\nc @run_date', 0.1, Decimal("10.5"), True, date(2025, 1, 2)),
            *(datetime(2025, 1, 2, tzinfo=UTC), datetime(2025, 1, 2, 3, 4, 5, 600000), time(9, 30), b"\0\1", "東"),
        ),
        (2, "010", "", 1e300, 100, False, *[None] * 6),
    ]
