"""Versions by date, and the newest of them within each span."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from datetime import date
from functools import lru_cache
from itertools import accumulate

from martflow.sql.offsets import OWN_DATE, Span


def newest_within(versions: Mapping[date, int], days: Sequence[date], span: Span) -> list[int]:
    """For each of the days, or 0 where its span holds none."""
    if span == OWN_DATE or not versions:
        return [versions.get(day, 0) for day in days]
    dates = tuple(sorted(versions))
    values = [versions[day] for day in dates]
    starts, ends = _slices(dates, tuple(days), span)
    if span.first == -math.inf:
        so_far = list(accumulate(values, max, initial=0))
        return [so_far[end] for end in ends]
    if values == sorted(values):  # As after quiet nights.
        return [values[end - 1] if start < end else 0 for start, end in zip(starts, ends, strict=True)]
    return [max(values[start:end]) if start < end else 0 for start, end in zip(starts, ends, strict=True)]


@lru_cache(maxsize=16)  # Most marts hold the same dates, and read one of a few spans.
def _slices(dates: tuple[date, ...], days: tuple[date, ...], span: Span) -> tuple[list[int], list[int]]:
    """Where the span of each day starts and ends among the dates."""
    places, wanted = [day.toordinal() for day in dates], [day.toordinal() for day in days]
    starts = [bisect_left(places, day + span.first) for day in wanted]
    return starts, [bisect_right(places, day + span.last) for day in wanted]
