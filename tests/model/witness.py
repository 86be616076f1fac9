"""Sees every load and every write, and holds each write and each status to the rules.

It keeps whole rows where martflow keeps digests, and asks martflow nothing but which partitions a write is of.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import date, timedelta

from tests.model.marts import FIRST, days_between
from tests.model.oracle import Oracle, Reading, changed_days, end_of_month, is_rewritten, merged

WHOLE = date.min
"""The one partition of a table or a view."""


@dataclass(frozen=True)
class Asked:
    """What a run was started for."""

    first: date = date.max
    last: date = date.min
    is_a_night: bool = False
    is_tonight: bool = False
    resumes: bool = False
    full_refresh: bool = False
    is_crowded: bool = False
    """Another run is going too, so either may do what the other has just done."""


@dataclass(frozen=True)
class Basis:
    """What a partition was last written from."""

    run_date: date
    reading: Reading
    sql: list
    at: int
    is_past: bool
    is_accepted: bool = False
    has_mixed_sql: bool = False
    """A view or a table on its way stood as older SQL had left it."""


class Witness:
    def __init__(self, marts, catch_up_days):
        self.marts, self.catch_up_days = marts, catch_up_days
        self.tables, self.bases, self.faults, self.writes = {}, defaultdict(dict), [], []
        self.today = self.through = FIRST
        self.since = defaultdict(lambda: FIRST)
        self._clock = 0
        self._changed_at, self._rewritten_at, self._written_at = defaultdict(dict), defaultdict(int), defaultdict(int)
        self._ever = defaultdict(set)
        """The days on which each table has had rows."""

    @property
    def oracle(self):
        return Oracle(self.marts, self.tables)

    @property
    def recent(self):
        return self.today - timedelta(self.catch_up_days)

    def holds(self, name, rows):
        """A table now has these rows."""
        self._clock += 1
        rows, mart = sorted(rows), self.marts.get(name)
        for day, (before, after) in changed_days(self.tables.get(name, ()), rows).items():
            is_by_month = mart and mart.shape.is_by_month
            for each in days_between(day.replace(day=1), end_of_month(day)) if is_by_month else [day]:
                self._changed_at[name][each] = self._clock
            if is_rewritten(before, after) and not self._is_partitioned(name):
                self._rewritten_at[name] = self._clock
        self._ever[name] |= {row[0] for row in rows}
        self._written_at[name] = self._clock
        self.tables = self.tables | {name: rows}

    def wrote(self, mart, dates, rows, seen, asked, drops_rows):
        """`dates` has the run date of each partition, and `seen` the tables as the query found them."""
        self.writes.append((mart.name, *map(str, sorted(set(dates.values())))))
        self.through = max(self.through, *dates.values())
        oracle, earlier, bases = Oracle(self.marts, seen), self.bases[mart.name], {}
        for partition, run_date in dates.items():
            is_past = run_date < self.through and (mart.is_incremental or mart.shape.is_weekly)
            reading = oracle.reading(mart, run_date, partition, is_past)
            bases[partition] = Basis(run_date, reading, self._sql(mart), self._clock, is_past)
            bases[partition] = replace(bases[partition], has_mixed_sql=self._has_mixed_sql(mart))
        if not asked.full_refresh:
            self._judge_write(mart, bases, rows, asked)
        self.bases[mart.name] = bases if drops_rows or not mart.is_incremental else earlier | bases
        self.holds(mart.name, rows)

    def accepted(self, name, run_dates):
        mart = self.marts[name]
        for partition, run_date in self._owners(mart).items():
            if run_date in run_dates:
                reading = self.oracle.reading(mart, run_date, partition, is_past=True)
                basis = self.bases[name].get(partition) or Basis(run_date, reading, [], self._clock, True)
                self.bases[name][partition] = replace(basis, is_accepted=True)

    def _fault(self, mart, partition, words):
        self.faults.append(f"{mart.name}{f' {partition}' * (partition != WHOLE)} {words}")

    def _judge_write(self, mart, bases, rows, asked):
        earlier = self.bases[mart.name]
        if mart.is_partitioned:
            touched = {mart.partition_of(day) for day in changed_days(self.tables.get(mart.name, ()), rows)}
            for partition in touched - bases.keys():
                self._fault(mart, partition, "was changed by the write of another partition")
        for partition, basis in bases.items() if mart.is_incremental else ():
            if loss := self._loss(mart, partition, earlier.get(partition), basis, asked):
                self._fault(mart, partition, loss)
        needs = {each: self._is_needed(mart, each, earlier.get(each), new, asked) for each, new in bases.items()}
        if mart.is_cumulative:  # A replay takes in the later dates too, and a tally the earlier ones as well.
            needs = {min(needs): any(needs.values()) if mart.shape.reads_itself else needs[min(needs)]}
        for partition in (each for each, is_needed in needs.items() if not (is_needed or asked.is_crowded)):
            self._fault(mart, partition, "was built again for nothing")

    def _loss(self, mart, partition, old, new, asked):
        """How a write has replaced what cannot be built again, or has invented a past."""
        is_tonight = asked.is_tonight and new.run_date >= asked.first
        if old is None or not old.sql:
            return None if is_tonight else self._invention(mart, partition, new, asked)
        if gone := [read.input for read, rows in old.reading.reads.items() if self._has_expired(read, rows)]:
            return f"was built again, though days that it read have left {gone}"
        if is_tonight or mart.restate == "always":
            return None
        if mart.restate == "never":
            return "was built again, though it is final"
        lookups = [read.input for read in old.reading.reads if read.how == "lookup" and self._changes(old, read)]
        if lookups and mart.is_partitioned and mart.shape.is_labelled:
            return f"is a snapshot, and got today's rows of {lookups}"
        if asked.first <= asked.last and not asked.is_tonight:
            return None
        if lookups:
            return f"was built again unasked, with today's rows of {lookups}"
        for read in (
            each for each in old.reading.reads if each.how == "dated" and not self._is_partitioned(each.input)
        ):
            for day, (before, after) in self._changes(old, read).items():
                if is_rewritten(before, after) and (day >= self.recent or len(after) < len(before)):
                    return f"was built again unasked, though {day} of {read.input} was rewritten"
        return None

    def _invention(self, mart, partition, new, asked):
        for read in (each for each in new.reading.reads if each.how == "dated" and each.first > date.min):
            oldest = self._oldest(read.input)
            is_an_origin = read.input not in self.marts or self._is_partitioned(read.input)
            if is_an_origin and any(read.first <= day <= read.last and day < oldest for day in self._ever[read.input]):
                return f"was filled, though days that it reads have left {read.input}"
        if mart.restate == "always" or (asked.first <= asked.last and not asked.is_tonight):
            return None
        built = [basis for each, basis in sorted(self.bases[mart.name].items()) if each < partition and basis.sql]
        if built and mart.is_partitioned and mart.shape.is_labelled:
            reads = built[-1].reading.reads
            if any(read.how == "lookup" and self._changes(built[-1], read) for read in reads):
                return "is a snapshot, and was filled unasked with today's rows"
        return None

    def _is_needed(self, mart, partition, old, new, asked):
        if old is None or old.is_accepted or old.has_mixed_sql or (old.sql, old.run_date) != (new.sql, new.run_date):
            return True
        last = end_of_month(partition) if mart.shape.is_by_month else partition
        is_named = asked.first <= new.run_date <= asked.last or (asked.first <= last and partition <= asked.last)
        if not mart.is_incremental:
            inputs = {read.input for read in old.reading.reads} | {each.name for each in self.oracle.parts(mart)[1:]}
            is_named = asked.first <= asked.last
            return (is_named and not asked.resumes) or any(self._written_at[each] > old.at for each in inputs)
        if is_named and not asked.resumes:
            return True
        return any(self._has_moved(old, read) for read in old.reading.reads if read.how == "dated" or is_named)

    def check(self, status, rows):
        """`rows` are those of each built table, as the warehouse has them."""
        for name, mart in self.marts.items():
            told = status[name]
            listed = {*told.missing, *told.stale, *told.rewritten, *told.redefined}
            if name not in rows:
                if not listed and any(map(mart.is_due, days_between(self.since[name], self.through))):
                    self._fault(mart, WHOLE, "was due and has not been built, and status does not fail")
            elif rows[name] != self.tables[name] and mart.kind != "view":
                self._fault(mart, WHOLE, "has changed with no write")
            elif mart.is_partitioned:
                self._check_partitions(mart, listed)
            elif not (listed or told.is_behind):
                self._compare(mart, WHOLE, rows[name], self._right_table(mart))
            for partition, basis in self.bases[name].items():
                is_alarm = basis.run_date in told.rewritten and mart.is_partitioned and not mart.shape.is_by_month
                if is_alarm and len(mart.window(basis.run_date)) == 1 and basis.sql == self._sql(mart):
                    if not any(self._has_moved(basis, read) for read in basis.reading.reads):
                        self._fault(mart, partition, "is called rewritten, and nothing that it read has changed")

    def _check_partitions(self, mart, listed):
        for partition, run_date in self._owners(mart).items():
            if run_date not in listed and partition >= self._oldest(mart.name):
                held = [row for row in self.tables[mart.name] if mart.partition_of(row[0]) == partition]
                self._compare(mart, partition, held, self._right(mart, partition, run_date))

    def _compare(self, mart, partition, held, right):
        if right is not None and held != right:
            differences = {str(day): rows for day, rows in changed_days(held, right).items()}
            words = {day: [[row[1:] for row in side] for side in rows] for day, rows in differences.items()}
            self._fault(mart, partition, f"is wrong and called current. It has, and should have: {words}")

    def _right_table(self, mart):
        due = [day for day in days_between(self.since[mart.name], self.through) if mart.is_due(day)]
        if not mart.is_cumulative:
            return self._right(mart, WHOLE, due[-1]) if due else None
        by_date = [self._right(mart, day, day) for day in due]
        if None in by_date:
            return None
        if mart.shape.reads_itself:
            return [(due[-1], 0, sum(rows[0][2] for rows in by_date))]
        return merged(mart, by_date)

    def _right(self, mart, partition, run_date):
        """What today's inputs give, unless all that has changed in them is such as leaves a partition current."""
        basis = self.bases[mart.name].get(partition)
        if basis and basis.is_accepted:
            return None
        if basis and basis.sql == self._sql(mart) and mart.kind != "view":
            is_frozen = mart.restate == "never" or any(self._has_expired(*each) for each in basis.reading.reads.items())
            if basis.run_date == run_date or is_frozen:
                if mart.restate == "never" or all(self._is_excused(mart, basis, each) for each in basis.reading.reads):
                    return basis.reading.rows
        return self.oracle.reading(mart, run_date, partition, run_date < self.through).rows

    def _is_excused(self, mart, basis, read):
        changes = self._changes(basis, read)
        if mart.is_incremental and read.how != "dated":
            return True
        if mart.shape.is_weekly and not mart.is_incremental:
            if read.how != "dated" or not self._is_partitioned(read.input):
                return True
        oldest = self._oldest(read.input)
        for day, (before, after) in changes.items():
            is_leaving = day == oldest and day < self.recent and len(after) < len(before)
            # Only a run hashes rows, and only those of recent days.
            is_unseen = len(before) == len(after) and (day < self.recent or self._is_unhashed(read.input, day))
            is_watched_by_digest = mart.is_incremental and not self._is_partitioned(read.input)
            if day >= oldest and not (is_watched_by_digest and (is_leaving or is_unseen)):
                return False
            if day < oldest and not (mart.is_incremental or self._is_partitioned(read.input)):
                return False
        return True

    hashed_at = 0

    def had_a_whole_night(self):
        self.hashed_at = self._clock

    def _is_unhashed(self, name, day):
        return self._changed_at[name].get(day, 0) > self.hashed_at

    def check_mended(self, status):
        """After a whole night, no recent partition is left stale whose inputs are in order and have only grown."""
        for name, mart in self.marts.items():
            above = [each.input for basis in self.bases[name].values() for each in basis.reading.reads]
            above = self.ancestors(mart) | {name} if name in above or mart.is_cumulative else self.ancestors(mart)
            if any(status[each].undecided or self._has_old_faults(status[each]) for each in above - {name}):
                continue
            for partition, run_date in self._owners(mart).items() if mart.is_incremental else ():
                is_listed = run_date in (*status[name].missing, *status[name].stale)
                if is_listed and run_date >= self.recent and self._can_be_mended(mart, partition, name in above):
                    if not (name in above and self._has_old_faults(status[name])):
                        self._fault(mart, partition, "has only grown, and the night has not mended it")

    def _has_old_faults(self, told):
        return any(day < self.recent for day in (*told.missing, *told.stale))

    def _can_be_mended(self, mart, partition, carries_over):
        """A date's fellows count too: those that it builds on, or that share its run date."""
        owners = self._owners(mart)
        fellows = [each for each in owners if carries_over or owners[each] == owners[partition]]
        if mart.restate == "never" or (mart.kind == "tally" and min(owners) < self.recent):
            return False
        for each in fellows:
            basis = self.bases[mart.name].get(each)
            reading = basis.reading if basis else self.oracle.reading(mart, owners[each], each)
            if basis and (basis.is_accepted or basis.sql != self._sql(mart)):
                return False
            for read in reading.reads:
                since = basis.at if basis else 0
                if read.how == "lookup" and (basis is None or self._written_at[read.input] > since):
                    return False
                if self._rewritten_at[read.input] > since and mart.restate != "always":
                    return False
                if any(read.first <= day < self._oldest(read.input) for day in self._ever[read.input]):
                    return False
                if self._is_partitioned(read.input) and read.first < self._oldest(read.input):
                    return False
        return True

    def ancestors(self, mart):
        parents = [self.marts[each] for each in mart.parents if each in self.marts]
        return {each.name for each in parents}.union(*map(self.ancestors, parents))

    def _owners(self, mart):
        """The run date of each partition: the latest due date whose window covers it."""
        due = filter(mart.is_due, days_between(self.since[mart.name], self.through))
        return {partition: day for day in due for partition in (mart.window(day) if mart.is_partitioned else [day])}

    def _changes(self, basis, read):
        now = [row for row in self.tables.get(read.input, ()) if read.first <= row[0] <= read.last]
        return changed_days(basis.reading.reads[read], now)

    def _has_moved(self, basis, read):
        """Even if it has since changed back."""
        return any(read.first <= day <= read.last and at > basis.at for day, at in self._changed_at[read.input].items())

    def _has_expired(self, read, rows):
        return read.how == "dated" and any(row[0] < self._oldest(read.input) for row in rows)

    def _oldest(self, name):
        """Earlier days have left the table."""
        if not self._is_partitioned(name):
            return min((row[0] for row in self.tables.get(name, ())), default=date.max)
        kept = self.marts[name].kept_days
        return self.through - timedelta(kept - 1) if kept else date.min

    def _is_partitioned(self, name):
        return name in self.marts and self.marts[name].is_partitioned

    def _sql(self, mart):
        return [(each.shape.mode, each.sql) for each in self.oracle.parts(mart)]

    def _has_mixed_sql(self, mart):
        parts = self.oracle.parts(replace(mart, kind="daily"))[1:]
        return any(
            (basis := self.bases[each.name].get(WHOLE)) is None or basis.sql != self._sql(each) for each in parts
        )
