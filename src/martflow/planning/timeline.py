"""Versions by date, and the newest of them within each span."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import accumulate

from martflow.sql.offsets import OWN_DATE, Span


def newest_within(versions: Mapping[date, int], days: Sequence[date], span: Span) -> list[int]:
    """For each of the days, or 0 where its span holds none."""
    if span == OWN_DATE or not versions:
        return [versions.get(day, 0) for day in days]
    dates = sorted(versions)
    places, values = [day.toordinal() for day in dates], [versions[day] for day in dates]
    wanted = [day.toordinal() for day in days]
    ends = [bisect_right(places, day + span.last) for day in wanted]
    if span.first == -math.inf:
        so_far = list(accumulate(values, max, initial=0))
        return [so_far[end] for end in ends]
    starts = [bisect_left(places, day + span.first) for day in wanted]
    if values == sorted(values):  # As after quiet nights.
        return [values[end - 1] if start < end else 0 for start, end in zip(starts, ends, strict=True)]
    return [max(values[start:end]) if start < end else 0 for start, end in zip(starts, ends, strict=True)]
