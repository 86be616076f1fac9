"""Sees every load and every write, and holds each write and each status to the rules.

It keeps whole rows where martflow keeps digests, and asks martflow nothing but which partitions a write is of.
`Witness` remembers. `WriteCheck`, `StatusCheck` and `NightCheck` each judge by what it remembers.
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
    began_at: int = 0

    @property
    def names_dates(self):
        return self.first <= self.last

    def names(self, mart, partition, run_date):
        """Whether the partition belongs to a named date, or holds a named day."""
        last = end_of_month(partition) if mart.shape.is_by_month else partition
        return self.first <= run_date <= self.last or (self.first <= last and partition <= self.last)


@dataclass(frozen=True)
class Basis:
    """What a partition was last written from."""

    run_date: date
    reading: Reading
    sql: list
    """Empty for a date that was accepted and never built."""
    at: int
    """On the witness's clock. martflow knew of every change before this."""
    hashed_at: int = 0
    """The witness's, at the time."""
    is_accepted: bool = False
    has_mixed_sql: bool = False
    """A view or a table on its way stood as older SQL had left it."""

    def reads(self, how):
        return [read for read in self.reading.reads if read.how == how]

    def only_of(self, inputs):
        """New SQL may have given up an input, and then what has become of that is of no account."""
        reads = {read: rows for read, rows in self.reading.reads.items() if read.input in inputs}
        return replace(self, reading=self.reading._replace(reads=reads))


class Witness:
    def __init__(self, marts, catch_up_days):
        self.were_partitioned = set()
        self.marts, self.catch_up_days = marts, catch_up_days
        self.today = self.through = FIRST
        self.tables = {}
        """The rows of each source and mart. A write replaces the whole dict, so an earlier one stays as it was."""
        self.bases = defaultdict(dict)
        """By mart and partition."""
        self.faults = []
        self.clock = 0
        """It ticks at each load and each write. The times below are on it."""
        self.hashed_at = 0
        """When a whole night last ended, and so had hashed every recent day."""
        self.written_at = defaultdict(int)
        self.rewritten_at = defaultdict(int)
        self.changed_at = defaultdict(dict)
        """By table and day."""
        self.days_ever = defaultdict(set)
        """The days on which each table has had rows."""
        self.unfinished = set()
        """Each mart and date whose last attempt failed, had other SQL, or was part of a run that was killed."""
        self.killed_at = 0
        self._first_partitions = {}

    # What it is told.

    def holds(self, name, rows):
        """A table now has these rows."""
        self.clock += 1
        rows = sorted(rows)
        is_by_month = name in self.marts and self.marts[name].shape.is_by_month
        for day, (before, after) in changed_days(self.tables.get(name, ()), rows).items():
            for each in days_between(day.replace(day=1), end_of_month(day)) if is_by_month else [day]:
                self.changed_at[name][each] = self.clock
            if is_rewritten(before, after) and not self.is_partitioned(name):
                self.rewritten_at[name] = self.clock
        self.days_ever[name] |= {row[0] for row in rows}
        self.written_at[name] = self.clock
        self.tables = self.tables | {name: rows}

    def wrote(self, mart, dates, rows, seen, asked, drops_rows):
        """`dates` has the run date of each partition, and `seen` the tables as the query found them."""
        self.through = max(self.through, asked.last, *dates.values())
        bases = {partition: self._basis(mart, partition, day, seen, asked) for partition, day in dates.items()}
        if not asked.full_refresh:
            WriteCheck(self, mart, asked).check(bases, rows)
        if drops_rows or not mart.is_incremental:
            self.bases[mart.name] = {}
            self._first_partitions.pop(mart.name, None)
        self.bases[mart.name] |= bases
        if mart.is_partitioned and self.due_dates(mart)[0] in dates.values():
            self._first_partitions.setdefault(mart.name, min(self.bases[mart.name]))
        if mart.is_partitioned:
            self.were_partitioned.add(mart.name)
        self.holds(mart.name, rows)

    def _basis(self, mart, partition, run_date, seen, asked):
        is_past = run_date < self.through and (mart.is_incremental or mart.shape.is_weekly)
        return Basis(
            run_date,
            Oracle(self.marts, seen).reading(mart, run_date, partition, is_past),
            self.sql_of(mart),
            # A run need not have seen what a rival wrote after it began.
            at=asked.began_at if asked.is_crowded else self.clock,
            hashed_at=self.hashed_at,
            has_mixed_sql=self._has_mixed_sql(mart),
        )

    def _has_mixed_sql(self, mart):
        parts = self.oracle.parts(replace(mart, kind="daily"))[1:]
        stood = [(self.bases[each.name].get(WHOLE), self.sql_of(each)) for each in parts]
        return any(basis is None or basis.sql != sql for basis, sql in stood)

    def accepted(self, name, run_dates):
        mart = self.marts[name]
        for partition, run_date in self.owners(mart).items():
            if run_date in run_dates:
                unbuilt = Basis(run_date, self.oracle.reading(mart, run_date, partition, is_past=True), [], self.clock)
                self.bases[name][partition] = replace(self.bases[name].get(partition, unbuilt), is_accepted=True)

    def had_a_whole_night(self):
        self.hashed_at = self.clock

    def was_killed(self, run_dates):
        self.killed_at = self.clock
        self.unfinished.update((name, day) for day in run_dates for name in self.marts)

    def was_edited(self, mart):
        self.unfinished.update((mart.name, day) for day in days_between(FIRST, self.through))

    def was_backfilled(self, first, last):
        """An old day may have no hash. Then martflow takes the word of whoever names it that it has changed."""
        self.clock += 1
        old = [day for day in days_between(first, last) if day < self.recent]
        for name in self.tables:
            if not self.is_partitioned(name):
                self.changed_at[name].update(dict.fromkeys(old, self.clock))

    def fault(self, mart, partition, words):
        self.faults.append(f"{mart.name} {words}" if partition == WHOLE else f"{mart.name} {partition} {words}")

    # What follows from that.

    @property
    def oracle(self):
        return Oracle(self.marts, self.tables)

    @property
    def recent(self):
        """The first day that a night mends, and hashes."""
        return self.today - timedelta(self.catch_up_days)

    def sql_of(self, mart):
        return [(each.shape.mode, each.sql) for each in self.oracle.parts(mart)]

    def was_written_as_a_view(self, mart):
        """Its files may say otherwise by now."""
        return any(basis.sql and basis.sql[0][0] == "view" for basis in self.bases[mart.name].values())

    def is_partitioned(self, name):
        return name in self.marts and self.marts[name].is_partitioned

    def since(self, mart):
        """The first night, or an earlier date that has been built. A mart of months that turns daily owes those."""
        return min([FIRST, *(basis.run_date for basis in self.bases[mart.name].values())])

    def due_dates(self, mart):
        return [day for day in days_between(self.since(mart), self.through) if mart.is_due(day)]

    def owners(self, mart):
        """The run date of each partition: the latest due date whose window covers it.

        A window that is made wider does not move the start of the mart's history.
        """
        if not mart.is_partitioned:
            return {day: day for day in self.due_dates(mart)}
        first = min([self._first_partitions.get(mart.name, date.min), *self.bases[mart.name]])
        return {each: day for day in self.due_dates(mart) for each in mart.window(day) if each >= first}

    def oldest(self, name):
        """Earlier days have left the table."""
        if not self.is_partitioned(name):
            return min((row[0] for row in self.tables.get(name, ())), default=date.max)
        built = [partition for partition, basis in self.bases[name].items() if basis.sql]
        return max(self.oldest_kept(name), min(built, default=date.min))  # A full refresh may have dropped some.

    def oldest_kept(self, name):
        kept = self.marts[name].kept_days
        return self.through - timedelta(kept - 1) if kept else date.min

    def changes(self, basis, read):
        """The rows of each day that differs, as they were read and as they are."""
        now = [row for row in self.tables.get(read.input, ()) if read.first <= row[0] <= read.last]
        return changed_days(basis.reading.reads[read], now)

    def has_moved(self, basis, read):
        """Even if it has since changed back."""
        return any(read.first <= day <= read.last and at > basis.at for day, at in self.changed_at[read.input].items())

    def changed_lookups(self, basis):
        return [read.input for read in basis.reads("lookup") if self.changes(basis, read)]

    def expired_inputs(self, basis):
        """Those that a day which was read has left."""
        rows = basis.reading.reads
        return [
            each.input for each in basis.reads("dated") if rows[each] and rows[each][0][0] < self.oldest(each.input)
        ]

    def has_lost_days(self, read):
        """Whether days that it would read have had rows, and have left the table."""
        oldest = self.oldest(read.input)
        return any(read.first <= day <= read.last and day < oldest for day in self.days_ever[read.input])


@dataclass
class WriteCheck:
    """A write touches only its own partitions, loses nothing, invents no past, and is needed."""

    witness: Witness
    mart: object
    asked: Asked

    def check(self, bases, rows):
        witness, mart = self.witness, self.mart
        if mart.is_partitioned:
            touched = {mart.partition_of(day) for day in changed_days(witness.tables.get(mart.name, ()), rows)}
            for partition in touched - bases.keys():
                witness.fault(mart, partition, "was changed by the write of another partition")
        if mart.is_incremental:
            for partition, basis in bases.items():
                if harm := self._harm(partition, basis):
                    witness.fault(mart, partition, harm)
        if not self.asked.is_crowded:
            for partition in self._needless(bases):
                witness.fault(mart, partition, "was built again for nothing")

    def _harm(self, partition, new):
        old = self.witness.bases[self.mart.name].get(partition)
        # A date that was accepted with no rows has nothing to lose.
        if old and old.sql and not (old.is_accepted and not old.reading.rows):
            return self._loss(partition, old.only_of(self.witness.oracle.inputs(self.mart)), new)
        return None if self._is_tonight(new) else self._invention(partition, new)

    def _is_tonight(self, new):
        return self.asked.is_tonight and new.run_date >= self.asked.first

    def _is_a_persons_choice(self, partition, new):
        """A backfill also answers for the later dates that read its days, and a replay for the dates that it needs."""
        asked = self.asked
        if asked.is_tonight or not asked.names_dates:
            return False
        is_a_reader = not asked.is_a_night and new.run_date >= asked.first
        return asked.names(self.mart, partition, new.run_date) or is_a_reader or self.mart.is_cumulative

    def _loss(self, partition, old, new):
        """How a write has replaced what cannot be built again."""
        if self._is_tonight(new) and self.mart.restate == "never":
            return None  # Its inputs are not watched, and its window must move on.
        if gone := self.witness.expired_inputs(old):
            return f"was built again, though days that it read have left {gone}"
        if self._is_tonight(new) or self.mart.restate == "always":
            return None
        if self.mart.restate == "never":
            return "was built again, though it is final"
        lookups = self.witness.changed_lookups(old)
        if lookups and self.mart.is_a_snapshot:
            return f"is a snapshot, and got today's rows of {lookups}"
        if self._is_a_persons_choice(partition, new):
            return None
        if lookups:
            return f"was built again unasked, with today's rows of {lookups}"
        if rewritten := list(self._rewritten_days(old)):
            return f"was built again unasked, though {rewritten} were rewritten"
        return None

    def _rewritten_days(self, old):
        """An old day is only counted, and a partition mart's own rebuilt day counts as grown."""
        witness = self.witness
        for read in old.reads("dated"):
            if witness.is_partitioned(read.input):
                continue
            for day, (before, after) in witness.changes(old, read).items():
                if is_rewritten(before, after) and (day >= witness.recent or len(after) < len(before)):
                    yield f"{day} of {read.input}"

    def _invention(self, partition, new):
        """How a past date has been filled with rows that it would not have had."""
        witness, mart = self.witness, self.mart
        for read in new.reads("dated"):
            keeps_days = read.input not in witness.marts or witness.is_partitioned(read.input)
            if keeps_days and read.first > date.min and witness.has_lost_days(read):
                return f"was filled, though days that it reads have left {read.input}"
        if mart.restate == "always" or self._is_a_persons_choice(partition, new):
            return None
        built = [basis for each, basis in sorted(witness.bases[mart.name].items()) if each < partition and basis.sql]
        if mart.is_a_snapshot and new.reads("lookup") and built and witness.changed_lookups(built[-1]):
            return "is a snapshot, and was filled unasked with today's rows"
        return None

    def _needless(self, bases):
        """A replay takes in the later dates too, and a tally the earlier ones as well."""
        needless = [partition for partition, basis in bases.items() if not self._is_needed(partition, basis)]
        if self.mart.kind == "tally":
            return needless if len(needless) == len(bases) else []
        if self.mart.is_cumulative:
            return [each for each in needless if each == min(bases)]
        return needless

    def _is_needed(self, partition, new):
        witness, asked = self.witness, self.asked
        old = witness.bases[self.mart.name].get(partition)
        if old is None or old.is_accepted or old.has_mixed_sql:
            return True
        if old.sql != new.sql or old.run_date != new.run_date:
            return True
        if not self.mart.is_incremental:
            return self._is_table_needed(old)
        is_named = asked.names(self.mart, partition, new.run_date)
        if is_named and self._builds_what_it_names:
            return True
        if is_named and self.mart.restate == "never":  # With no digests, a resumed run goes by the times of writes.
            return any(witness.written_at[read.input] > old.at for read in old.reading.reads)
        # A lookup has one digest, also where the SQL gives its days a start.
        lookups = [read._replace(first=date.min) for read in old.reads("lookup") if read.last == date.max]
        reads = [*old.reading.reads, *lookups] if is_named else old.reads("dated")
        return any(witness.has_moved(old, read) for read in reads)

    @property
    def _builds_what_it_names(self):
        """A run that resumes leaves out what has succeeded."""
        return not self.asked.resumes or (self.mart.name, self.asked.first) in self.witness.unfinished

    def _is_table_needed(self, old):
        if self.asked.names_dates and self._builds_what_it_names:
            return True
        inputs = [read.input for read in old.reading.reads]
        inputs += [each.name for each in self.witness.oracle.parts(self.mart)[1:]]
        return any(self.witness.written_at[each] > old.at for each in inputs)


@dataclass
class StatusCheck:
    """What `status` does not list has the right rows, and what it calls rewritten has a cause."""

    witness: Witness
    mart: object
    told: object
    """The mart's status."""

    def check(self, rows):
        """`rows` are those in the warehouse, or None if the mart has not been built."""
        witness, mart, told = self.witness, self.mart, self.told
        listed = {*told.missing, *told.stale, *told.rewritten, *told.redefined}
        if mart.kind == "view":  # It shows the views behind it as they stand.
            listed.update(told.on_older_sql)
        if rows is None:
            if not listed and witness.due_dates(mart):
                witness.fault(mart, WHOLE, "was due and has not been built, and status does not fail")
        elif mart.kind != "view" and not witness.was_written_as_a_view(mart) and rows != witness.tables[mart.name]:
            witness.fault(mart, WHOLE, "has changed with no write")
        elif mart.is_partitioned:
            self._check_partitions(rows, listed)
            self._check_alarms()
        elif not (listed or told.is_behind):
            self._compare(WHOLE, rows, self._right_table())

    def _check_partitions(self, rows, listed):
        witness, mart = self.witness, self.mart
        for partition, run_date in witness.owners(mart).items():
            if run_date not in listed and partition >= witness.oldest_kept(mart.name):
                held = [row for row in rows if mart.partition_of(row[0]) == partition]
                self._compare(partition, held, self._right(partition, run_date))

    def _check_alarms(self):
        """Status names run dates, so one changed partition is cause enough for all of its date."""
        witness, mart = self.witness, self.mart
        owners, bases = witness.owners(mart), witness.bases[mart.name]
        for run_date in self.told.rewritten:
            own = [basis for each, basis in bases.items() if run_date in (basis.run_date, owners.get(each))]
            if not any(map(self._may_be_rewritten, own)):
                witness.fault(mart, run_date, "is called rewritten, and nothing that it read has changed")

    def _may_be_rewritten(self, basis):
        witness = self.witness
        if any(witness.has_moved(basis, read) for read in basis.reading.reads):
            return True
        # A receipt of a parent's partitions cannot be compared with rows.
        if any(
            read.input in witness.were_partitioned and not witness.is_partitioned(read.input)
            for read in basis.reads("dated")
        ):
            return True
        # A killed run takes its hashes with it. A day that is too old to be hashed again cannot be shown to be the same.
        if basis.at < witness.killed_at and any(read.first < witness.recent for read in basis.reads("dated")):
            return any(witness.has_moved(replace(basis, at=basis.hashed_at), read) for read in basis.reads("dated"))
        return basis.sql != witness.sql_of(self.mart)

    def _compare(self, partition, held, right):
        """`right` is None where a person has accepted the rows."""
        if right is None or held == right:
            return
        differences = {
            str(day): f"has {[row[1:] for row in has]} for {[row[1:] for row in wants]}"
            for day, (has, wants) in changed_days(held, right).items()
        }
        self.witness.fault(self.mart, partition, f"is wrong and called current: {differences}")

    def _right_table(self):
        due = self.witness.due_dates(self.mart)
        if not self.mart.is_cumulative:
            return self._right(WHOLE, due[-1])
        by_date = [self._right(day, day) for day in due]
        if None in by_date:
            return None
        if self.mart.kind == "tally":
            return [(due[-1], 0, sum(rows[0][2] for rows in by_date))]
        return merged(self.mart, by_date)

    def _right(self, partition, run_date):
        """What today's inputs give, unless all that has changed in them is such as leaves a partition current."""
        witness = self.witness
        basis = witness.bases[self.mart.name].get(partition)
        if basis and basis.is_accepted:
            return None
        if basis and self._still_stands(basis, run_date):
            return basis.reading.rows
        return witness.oracle.reading(self.mart, run_date, partition, run_date < witness.through).rows

    def _still_stands(self, basis, run_date):
        witness, mart = self.witness, self.mart
        if mart.kind == "view" or basis.sql != witness.sql_of(mart):
            return False
        if mart.restate == "never":
            return True
        # A later date takes the partition over, unless it could no longer give its rows.
        if basis.run_date != run_date and not witness.expired_inputs(basis):
            return False
        watched = filter(self._is_watched, basis.reading.reads)
        return all(self._leaves_it_current(basis, read) for read in watched)

    def _is_watched(self, read):
        if self.mart.is_incremental:
            return read.how == "dated"
        if self.mart.shape.is_weekly:  # Its other inputs move on each night, and it is not meant to.
            return read.how == "dated" and self.witness.is_partitioned(read.input)
        return True

    def _leaves_it_current(self, basis, read):
        witness = self.witness
        changes, oldest = witness.changes(basis, read), witness.oldest(read.input)
        if witness.is_partitioned(read.input):
            return all(day < oldest for day in changes)
        if not self.mart.is_incremental:
            return not changes
        return all(day < oldest or self._is_unseen(read.input, day, *rows) for day, rows in changes.items())

    def _is_unseen(self, name, day, before, after):
        """Only a run hashes rows, and only those of recent days. An old day that shrinks may be on its way out."""
        witness = self.witness
        is_old = day < witness.recent
        if len(before) == len(after):
            return is_old or witness.changed_at[name][day] > witness.hashed_at
        return is_old and day == witness.oldest(name) and len(after) < len(before)


@dataclass
class NightCheck:
    """After a whole night, no recent partition is left stale whose inputs are in order and have only grown."""

    witness: Witness
    mart: object
    status: dict
    """Of every mart."""

    def check(self):
        witness, mart, told = self.witness, self.mart, self.status[self.mart.name]
        if not mart.is_incremental or mart.restate == "never":
            return
        if any(self.status[each].undecided or self._has_old_faults(each) for each in self._ancestors(mart)):
            return
        if self._carries_over and self._has_old_faults(mart.name):
            return
        owners = witness.owners(mart)
        for run_date in (day for day in (*told.missing, *told.stale) if day >= self._first_to_mend(mart)):
            # A date's fellows count too: the partitions that it builds on, or that share its run date.
            fellows = {each: day for each, day in owners.items() if self._carries_over or day == run_date}
            if all(self._can_be_built(each, day) for each, day in fellows.items()):
                witness.fault(mart, run_date, "has only grown, and the night has not mended it")

    @property
    def _carries_over(self):
        return self.mart.is_cumulative or self.mart.shape.reads_itself

    def _ancestors(self, mart):
        parents = [self.witness.marts[each] for each in mart.parents if each in self.witness.marts]
        return {each.name for each in parents}.union(*map(self._ancestors, parents))

    def _has_old_faults(self, name):
        """Those that a night leaves to a repair. To mend any date, a tally goes back to its first."""
        mart, faults = self.witness.marts[name], [*self.status[name].missing, *self.status[name].stale]
        if faults and mart.kind == "tally":
            faults.append(self.witness.since(mart))
        return any(day < self._first_to_mend(mart) for day in faults)

    def _first_to_mend(self, mart):
        return max(self.witness.recent, self.witness.since(mart))

    def _can_be_built(self, partition, run_date):
        witness, mart = self.witness, self.mart
        basis = witness.bases[mart.name].get(partition)
        if basis is None:
            reads = witness.oracle.reading(mart, run_date, partition).reads
            return all(self._has_only_grown(read, since=0) for read in reads)
        if basis.is_accepted or basis.sql != witness.sql_of(mart):
            return False
        return all(self._has_only_grown(read, basis.at) for read in basis.reading.reads)

    def _has_only_grown(self, read, since):
        witness, name = self.witness, read.input
        if read.how == "lookup" and witness.written_at[name] > since:
            return False
        if witness.rewritten_at[name] > since and self.mart.restate != "always":
            return False
        if witness.is_partitioned(name) and read.first < witness.oldest_kept(name):
            return False
        return not any(read.first <= day < witness.oldest(name) for day in witness.days_ever[name])
