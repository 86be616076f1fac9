"""Digests, against the rows that they stand for."""

import random
from datetime import date
from itertools import combinations_with_replacement

import pytest

from martflow.state.digests import HASHES, NEVER, NO_DAY, Change, Day, Days, Sighting, Watch, is_repeated
from tests.state.memory import found_in, ordinal

A, B, C, D = DAYS = range(ordinal(1), ordinal(5))
RANGES = list(combinations_with_replacement([NO_DAY, *DAYS, D + 1], 2))


def seen(*looks, **last):
    """The looks have the versions 1, 2 and so on. Keywords are for the last."""
    days = None
    for at, found in enumerate(looks, start=1):
        options = {"recent_from": A} | (last if at == len(looks) else {})
        days = Sighting(found, at, **options).applied_to(days)
    return days


def changes(days):
    return {day: days.changed_since(day, day, 1) for day in DAYS if days.changed_since(day, day, 1)}


@pytest.mark.parametrize("seed", range(20))
def test_a_range_stands_for_the_rows_of_its_days_that_have_not_left(seed):
    rng = random.Random(seed)
    by_day = {day: Day(rng.randint(0, 3), rng.choice([None, rng.randrange(HASHES)])) for day in rng.sample(DAYS, 3)}
    days = Days(by_day, oldest=rng.choice([NO_DAY, *DAYS]))
    for first, last in RANGES:
        held = {day: each for day, each in by_day.items() if first <= day <= last and day >= days.oldest}
        rows = sum(each.rows for each in held.values())
        hashed = sum(each.hash for each in held.values() if each.hash is not None) % HASHES
        unhashed = sum(each.rows for each in held.values() if each.hash is None)
        assert days.digest(first, last) == (rows, hashed, unhashed)
        assert days.first_with_rows(first, last) == min((day for day in held if held[day].rows), default=NO_DAY)


def changed_at_random(rng, rows):
    """The first day keeps a row, so that no day leaves the input."""
    after = {day: list(each) for day, each in rows.items()}
    for day in rng.sample(DAYS, rng.randint(0, 2)):
        kept = after[day][rng.choice([0, 0, 0, 1]) :]
        after[day] = kept + [rng.random() for _ in range(rng.randint(day == A, 2))]
    return after


def change_of_one_look(before, after):
    """Rule 3: if one day that changed has no more rows than before, all that changed count as rewritten."""
    changed = [day for day in DAYS if before[day] != after[day]]
    is_rewritten = any(len(after[day]) <= len(before[day]) for day in changed)
    return dict.fromkeys(changed, Change.REWRITTEN if is_rewritten else Change.GROWN)


@pytest.mark.parametrize("seed", range(20))
def test_a_reader_is_told_the_worst_that_has_befallen_its_days_since_it_read_them(seed):
    rng = random.Random(seed)
    rows = [{day: [rng.random()] for day in DAYS}]
    for _ in range(4):
        rows.append(changed_at_random(rng, rows[-1]))
    looks = [{day: found_in(each[day]) for day in DAYS} for each in rows]
    found = list(map(change_of_one_look, rows, rows[1:]))
    now = seen(*looks)
    for read_at in range(1, len(looks) + 1):
        then = seen(*looks[:read_at])
        for first, last in RANGES:
            since = [change for look in found[read_at - 1 :] for day, change in look.items() if first <= day <= last]
            worst = max(since, default=Change.NONE)
            assert now.changed_since(first, last, read_at) is worst
            is_as_it_was = all(rows[read_at - 1][day] == rows[-1][day] for day in DAYS if first <= day <= last)
            compared = now.compared_to(then.digest(first, last), first, last, read_at)
            assert compared is (Change.NONE if is_as_it_was else worst)


@pytest.mark.parametrize(
    ("now", "earlier", "change"),
    [
        (Day(2, 7), (1, 5, 0), Change.GROWN),
        (Day(2, 7), (2, 5, 0), Change.REWRITTEN),
        (Day(1, 7), (2, 5, 0), Change.REWRITTEN),
        (Day(2, 7), (2, 0, 2), Change.NONE),
        (Day(2, 7, 9, 9), (2, 0, 2), Change.REWRITTEN),
        (Day(2, 7), (1, 0, 1), Change.GROWN),
    ],
)
def test_digests_tell_a_change_that_no_look_saw_unless_only_one_of_them_has_a_hash(now, earlier, change):
    assert Days({A: now}).compared_to(earlier, A, A, read_at=5) is change


def test_no_day_has_changed_in_a_range_with_none():
    assert Days().changed_since(A, D, 0) is Change.NONE


def test_a_partition_that_martflow_wrote_again_counts_as_grown():
    assert Days({A: Day(1, 7)}, is_written=True).compared_to((1, 5, 0), A, A, 0) is Change.GROWN


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ((2, 5), (2, None), Day(2, 5)),
        ((2, None), (2, 5), Day(2, 5)),
        ((2, 5), (3, None), Day(3, None, changed_at=2)),
        ((2, None), (1, None), Day(1, None, changed_at=2, rewritten_at=2)),
        ((2, 5), (0, None), Day(0, 0, changed_at=2, rewritten_at=2)),
    ],
)
def test_a_day_that_is_only_counted_is_compared_by_its_count(before, after, expected):
    assert seen({A: (1, 1), B: before}, {B: after}).by_day == {A: Day(1, 1), B: expected}


def test_the_first_look_finds_nothing_changed():
    assert seen({A: (1, 5), B: (2, None), C: (0, None)}).by_day == {A: Day(1, 5), B: Day(2, None), C: Day()}


def test_a_day_that_holds_its_rows_twice_is_rewritten():
    assert changes(seen({A: (1, 5)}, {A: (2, 10)}, repeated={A})) == {A: Change.REWRITTEN}


@pytest.mark.parametrize(
    ("before", "rows", "hashed", "expected"),
    [
        (Day(2, 5), 6, 15, True),
        (Day(2, HASHES - 1), 4, HASHES - 2, True),
        (Day(2, None), 4, 11, True),
        (Day(2, 5), 4, None, True),
        (Day(2, 5), 4, 11, False),
        (Day(2, 5), 2, 5, False),
        (Day(2, 5), 0, 0, False),
        (Day(2, None), 5, None, False),
        (Day(), 2, 0, False),
    ],
)
def test_rows_may_be_repeated_when_the_count_and_any_hash_are_the_same_multiple(before, rows, hashed, expected):
    assert is_repeated(before, rows, hashed) is expected


def test_a_persons_word_that_a_day_was_reloaded_is_taken_only_where_no_hash_can_tell():
    before = {A: (1, None), B: (1, 5), C: (1, None)}
    after = {A: (1, 5), B: (1, 5), C: (1, 5), D: (1, 5)}
    assert changes(seen(before, after, reloaded={A, B, D})) == {A: Change.REWRITTEN, D: Change.GROWN}
    assert seen(after, reloaded={A}).by_day[A].rewritten_at == 1


def test_a_day_that_leaves_the_old_end_changes_nothing_and_may_come_back():
    looks = [{A: (1, 5), B: (1, 6)}, {A: (0, 0), B: (2, 7)}]
    assert changes(seen(*looks)) == {B: Change.GROWN}
    assert seen(*looks).oldest == B
    assert seen(*looks).began == A
    assert changes(seen(*looks, {A: (1, 5)})) == {B: Change.GROWN}
    assert seen(*looks, {A: (1, 5)}).oldest == A


@pytest.mark.parametrize(
    ("rows", "options", "oldest"),
    [
        (1, {"recent_from": B}, B),
        (2, {"recent_from": B}, A),
        (3, {"recent_from": B}, A),
        (1, {"recent_from": A}, A),
        (1, {"recent_from": B, "reloaded": {A}}, A),
    ],
)
def test_an_old_day_that_begins_to_shrink_is_leaving(rows, options, oldest):
    assert seen({A: (2, 5), C: (1, 6)}, {A: (rows, None)}, **options).oldest == oldest


@pytest.mark.parametrize(("day", "is_real"), [(date(1970, 12, 31), False), (date(1971, 1, 1), True)])
def test_a_day_before_1971_stands_for_unknown_and_is_not_the_old_end(day, is_real):
    day = day.toordinal()
    days = seen({day: (1, 5), A: (1, 6)})
    assert days.oldest == (day if is_real else A)
    assert Days(days.by_day).first_with_rows(NO_DAY, A) == (day if is_real else A)
    assert seen({day: (1, 5), A: (1, 6)}, {day: (0, 0)}).by_day[day].rows == (1 if is_real else 0)


def test_a_day_that_has_left_stays_away_until_a_look_finds_it():
    assert seen({A: (1, 5), B: (1, 6)}, {A: (0, 0)}, {B: (2, 7)}).oldest == B


def test_a_lookup_has_no_old_end():
    days = seen({NO_DAY: (1, 5)})
    assert days.digest(NO_DAY, NO_DAY) == (1, 5, 0)


@pytest.mark.parametrize(
    ("began", "first", "last", "expected"),
    [
        (A, B, D, True),
        (A, C, D, False),
        (A, NO_DAY, D, True),
        (B, A, B, True),
        (C, A, D, False),
        (C, A, C, False),
        (B, A, A, False),
        (NEVER, A, B, False),
    ],
)
def test_a_range_has_lost_a_day_if_the_input_once_had_one_before_its_old_end(began, first, last, expected):
    assert Days(oldest=C, began=began).has_lost(first, last) is expected


def test_the_keys_of_watches_stay_as_receipts_have_stored_them():
    assert Watch("at", "zone:Asia/Tokyo", ("at", "n")).key == "at|zone:Asia/Tokyo|8b19f8"
