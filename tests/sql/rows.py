"""Rows that hold days in every form, and plain Python that says which day each holds."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from martflow.sql.fields import Field

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Each column's type, and its value for an instant.
DATED = {
    "day": ("DATE", datetime.date),
    "seen": ("DATE", datetime.date),
    "ts": ("TIMESTAMP", lambda at: at),
    "dt": ("DATETIME", lambda at: at.replace(tzinfo=None)),
    "iso": ("STRING", lambda at: f"{at:%Y-%m-%d}"),
    "stamp": ("STRING", lambda at: f"{at:%Y-%m-%d %H:%M:%S}"),
    "ymd": ("STRING", lambda at: f"{at:%Y%m%d}"),
    "short": ("STRING", lambda at: f"{at:%y%m%d}"),
    "dmy": ("STRING", lambda at: f"{at:%d/%m/%Y}"),
    "shard": ("STRING", lambda at: f"in_{at:%Y%m%d}"),
    "num": ("INT64", lambda at: int(f"{at:%Y%m%d}")),
    "days": ("INT64", lambda at: (at - EPOCH).days),
    "secs": ("INT64", lambda at: (at - EPOCH) // timedelta(seconds=1)),
    "millis": ("INT64", lambda at: (at - EPOCH) // timedelta(milliseconds=1)),
    "micros": ("INT64", lambda at: (at - EPOCH) // timedelta(microseconds=1)),
}
FIELDS = [
    *(Field(name, "INT64") for name in ("place", "id", "n")),
    *(Field(name, kind) for name, (kind, _) in DATED.items()),
]
# Midnight in UTC, New York and Tokyo, and the moments around it.
_HOURS, _NUDGES = (0, 0, 4, 5, 15, 23), (-1, 0, 0, 1, 1_800_000_000)


def random_rows(rng, today: date, count):
    def instant(near):
        moved = timedelta(days=near + rng.randint(-1, 1), hours=rng.choice(_HOURS), microseconds=rng.choice(_NUDGES))
        return datetime.combine(today, time(), UTC) + moved

    rows = []
    for place in range(count):
        reach = rng.choice([2, 2, 9, 70])
        near = rng.randint(-reach, reach)
        dated = {name: value(instant(near)) for name, (_, value) in DATED.items()}
        rows.append({"place": place, "id": rng.randrange(6), "n": rng.randrange(1000), **dated})
        rows[-1][rng.choice(list(DATED))] = None
    return rows


def day_held(value, form):
    if value is None:
        return None
    held, _, zone = form.partition("zone:")
    kind, _, detail = held.strip().partition(":")
    if kind == "text":
        text = str(value)[: len(date(2000, 1, 1).strftime(detail))]
        return datetime.strptime(text, detail).replace(tzinfo=UTC).date()
    if kind == "unix":
        value = EPOCH + timedelta(**{{"millis": "milliseconds", "micros": "microseconds"}.get(detail, detail): value})
    moment = datetime.fromisoformat(str(value))
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(ZoneInfo(zone or "UTC")).date()
