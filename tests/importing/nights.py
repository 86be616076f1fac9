"""Five nights of the dbt project in shop/: what its sources hold on each, and how a table's rows are written down."""

import random
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

HERE = Path(__file__).parent
MANIFEST, RECORDED = HERE / "shop/manifest/manifest.json", HERE / "shop/manifest/rows.json"
FIRST_DAY = date(2025, 2, 25)
NIGHTS = [date(2025, 2, 27) + timedelta(days=n) for n in range(5)]
HOUR_OF_DBT = time(5, tzinfo=UTC)
EVENTS = "id INT64, day DATE, happened_at TIMESTAMP, kind STRING, n INT64"
COLUMNS = {"events": EVENTS, "landing": EVENTS, "customers": "id INT64, tier STRING, city STRING, updated_at TIMESTAMP"}


def sources():
    """For each night, the rows of each. Events come up to three days late, and `landing` holds only the last load."""
    rng, events, customers = random.Random(1), [], {}
    for number, night in enumerate(NIGHTS):
        backs = [0, 0, 1, 1, 2, 2] if number == 0 else [0, 0, 1, *rng.sample([1, 2, 3], 2)]
        load = [_event(len(events) + at, night - timedelta(days=back), rng) for at, back in enumerate(backs)]
        events += load
        now = datetime.combine(night, time(number, 30, tzinfo=UTC))
        customers[10 + number] = ("new", "Oslo", now)
        customers[1] = (f"tier{number // 2}", f"city{number}", now)
        customers[2] = (
            f"tier{number}",
            "Bern",
            datetime.combine(FIRST_DAY, time(tzinfo=UTC)),
        )  # Its time stands still.
        customers[3] = ("back", "Rome", datetime.combine(FIRST_DAY, time(tzinfo=UTC)))
        present = [(key, *row) for key, row in customers.items() if (key, number) not in ((3, 1), (3, 3), (10, 4))]
        yield night, {"events": list(events), "landing": load if number == 0 else load[:3], "customers": present}


def _event(key, day, rng):
    at = datetime.combine(day, time(rng.choice([0, 23]), tzinfo=UTC))
    return key, day, at, rng.choice(["sale", "sale", "refund"]), rng.randint(1, 99)


def select(columns, rows):
    """A query of these rows, whose values are text or None."""
    kinds = [each.split() for each in columns.split(", ")]
    selects = (
        ", ".join(
            f"CAST({'NULL' if value is None else repr(str(value))} AS {kind}) AS {name}"
            for (name, kind), value in zip(kinds, row, strict=True)
        )
        for row in rows
    )
    return " UNION ALL ".join(f"SELECT {each}" for each in selects)


def as_text(rows):
    return sorted(([None if value is None else str(value) for value in row] for row in rows), key=str)
