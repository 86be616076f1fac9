"""Random queries over tables that have the columns of `rows.FIELDS`."""

# With several tables, an unbounded read of one seldom hides a wrong bound on another read of it.
TABLES = [f"raw.{name}" for name in "abcdef"]
ZONES = ("'UTC'", "'Asia/Tokyo'", "'America/New_York'")
PERIODS = ("WEEK", "WEEK(MONDAY)", "ISOWEEK", "MONTH", "QUARTER", "YEAR")
DECLARATIONS = (
    "DECLARE today DATE DEFAULT @run_date; DECLARE back INT64 DEFAULT 3; "
    "CREATE TEMP FUNCTION earlier(d DATE, k INT64) AS (DATE_SUB(d, INTERVAL k DAY)); "
    "CREATE TEMP FUNCTION is_near(d DATE, e DATE) AS (d BETWEEN e - 2 AND e); "
)


class Queries:
    def __init__(self, rng):
        self.rng, self.pick = rng, rng.choice

    def filtered(self):
        """One table, and a condition on days in any form."""
        return f"{DECLARATIONS} SELECT place FROM raw.a WHERE {self.condition(self.any_test)}"

    def nested(self):
        """Joins, unions, groups and windows, with conditions on plain dates."""
        return f"{DECLARATIONS} WITH shared AS ({self.select(1, TABLES)}) {self.select(2, [*TABLES, 'shared'])}"

    def shallow(self):
        """One SELECT or two. Fewer conditions leave more rows to tell a wrong proof by."""
        return f"{DECLARATIONS} {self.select(self.pick([0, 0, 1]), TABLES)}"

    def condition(self, test):
        shape = self.pick(
            ["{}", "{}", "{} AND {}", "({} OR {})", "NOT ({})", "({} OR {}) AND {}", "IF(n > 500, {}, {})"]
        )
        return shape.format(test(), test(), test())

    def sign(self):
        return self.pick(["=", "=", "<", "<=", ">", ">="])

    def moved(self, day):
        k, unit = self.rng.randint(-3, 3), self.pick(["DAY", "WEEK", "MONTH"])
        return self.pick(
            [
                *[day] * 6,
                f"({day} + {k})",
                f"DATE_SUB({day}, INTERVAL {k} {unit})",
                f"DATE_ADD({day}, INTERVAL {k} {unit})",
                f"DATE_TRUNC({day}, {self.pick(PERIODS)})",
                f"LAST_DAY({day}, {self.pick(PERIODS)})",
                f"earlier({day}, back)",
                f"DATE({day} - INTERVAL {abs(k)} {unit})",
            ]
        )

    def limit(self):
        one, other = (self.moved(self.moved(self.pick(["@run_date", "today"]))) for _ in range(2))
        several = [f"LEAST({one}, seen)", f"GREATEST({one}, {other})", f"IF(id > 2, {one}, {other})"]
        return self.pick([*[one] * 9, *several])

    def instant(self, value):
        hours, zone = self.pick([-25, -9, 1, 24]), self.pick(ZONES)
        return self.pick(
            [
                *[value] * 4,
                f"TIMESTAMP_ADD({value}, INTERVAL {hours} HOUR)",
                f"TIMESTAMP_TRUNC({value}, HOUR)",
                f"TIMESTAMP_TRUNC({value}, {self.pick(['DAY', 'MONTH'])}, {zone})",
            ]
        )

    def stored_instant(self):
        stored = [
            "ts",
            "ts",
            "ts",
            "TIMESTAMP(dt)",
            "TIMESTAMP(stamp)",
            f"TIMESTAMP({self.pick(['dt', 'day'])}, {self.pick(ZONES)})",
        ]
        counts = ["TIMESTAMP_SECONDS(secs)", "TIMESTAMP_MILLIS(millis)", "TIMESTAMP_MICROS(micros)"]
        return self.instant(self.pick([*stored, *counts, "TIMESTAMP_SECONDS(DIV(millis, 1000))", "TIMESTAMP(day)"]))

    def stored_day(self):
        instant, zone = self.stored_instant(), self.pick(ZONES)
        of_instants = [
            f"DATE({instant})",
            f"DATE({instant}, {zone})",
            f"EXTRACT(DATE FROM {instant} AT TIME ZONE {zone})",
        ]
        others = [
            *("day", "day", "DATE(dt)", "CAST(iso AS DATE)", "DATE(SUBSTR(stamp, 1, 10))", "DATE_FROM_UNIX_DATE(days)"),
            *("PARSE_DATE('%Y%m%d', ymd)", "PARSE_DATE('%Y%m%d', CAST(num AS STRING))", "PARSE_DATE('%d/%m/%Y', dmy)"),
        ]
        return self.moved(self.pick([*of_instants * 2, *others]))

    def any_test(self):
        day, limit = self.stored_day(), self.limit()
        start = self.instant(f"TIMESTAMP({limit}, {self.pick(ZONES)})")
        pattern = self.pick(["%Y%m%d", "%F", "%Y-%m", "%d/%m/%Y"])
        left, right = self.pick(
            [
                *[(day, limit)] * 6,
                *[(self.stored_instant(), start)] * 4,
                (self.pick(["dt", "DATETIME_ADD(dt, INTERVAL 1 MONTH)"]), f"DATETIME({start}, {self.pick(ZONES)})"),
                (self.pick(["iso", "stamp", "LEFT(stamp, 10)", f"CAST({day} AS STRING)"]), f"CAST({limit} AS STRING)"),
                (self.pick(["iso", "stamp"]), f"CONCAT(FORMAT_DATE('%F', {limit}), ' 12:00:00')"),
                (self.pick(["iso", "stamp"]), f"CAST({start} AS STRING)"),
                ("ymd", f"FORMAT_TIMESTAMP('%Y%m%d', {start}, {self.pick(ZONES)})"),
                ("short", f"FORMAT_DATE('%y%m%d', {limit})"),
                ("dmy", f"FORMAT_DATE('%d/%m/%Y', {limit})"),
                ("shard", f"'in_' || FORMAT_DATE('%Y%m%d', {limit})"),
                (self.pick(["num", "num + 1"]), f"CAST(FORMAT_DATE('%Y%m%d', {limit}) AS INT64)"),
                ("days", f"UNIX_DATE({limit}) - 1"),
                ("secs", f"UNIX_SECONDS({start}) + 3600"),
                ("millis", f"UNIX_SECONDS({start}) * 1000"),
                (f"FORMAT_DATE('{pattern}', {day})", f"FORMAT_DATE('{pattern}', {limit})"),
                (f"DATE_DIFF({limit}, {day}, {self.pick(['DAY', 'WEEK', 'MONTH'])})", self.rng.randint(-1, 2)),
                (f"TIMESTAMP_DIFF(ts, {start}, {self.pick(['DAY', 'HOUR'])})", self.rng.randint(-1, 2)),
            ]
        )
        return f"{left} {self.sign()} {right}"

    def date_test(self, columns):
        one, other = self.pick(columns), self.pick(columns)
        limit = self.pick(["@run_date", "today - 1", "@run_date + 2"])
        return self.pick(
            [
                *[f"{one} {self.sign()} {limit}"] * 4,
                *[f"{one} {self.sign()} {other}"] * 2,
                f"{one} = {other} - 1",
                f"{one} = COALESCE({other}, {limit})",
                f"{one} IS NULL",
                f"is_near({one}, {limit})",
                f"{one} IN (SELECT seen FROM raw.b WHERE seen >= today AND day < today + 3)",
                f"{one} >= (SELECT MAX(day) FROM raw.b WHERE day < today)",
            ]
        )

    def item(self, depth, tables):
        return f"({self.select(depth - 1, tables)})" if depth and self.rng.random() < 0.5 else self.pick(tables)

    def source(self, depth, tables):
        """A FROM clause, its date columns, and the alias or aliases whose other columns may be used."""
        text, aliases, merged = f"{self.item(depth, tables)} AS x", ["x"], ["day"]
        for alias in ["y", "z"][: self.pick([0, 0, 1, 1, 2])]:
            aliases.append(alias)
            text += (
                f" {self.pick(['', '', 'LEFT', 'LEFT', 'RIGHT', 'FULL'])} JOIN {self.item(depth, tables)} AS {alias}"
            )
            if merged and self.rng.random() < 0.5:
                text += " USING (day, id)"
            else:
                columns, merged = [f"{each}.{name}" for each in aliases for name in ("day", "day", "seen")], []
                tests = [self.date_test(columns) for _ in range(2)]
                plain = [each for each in tests if "SELECT" not in each][: self.pick([0, 1, 2])]
                text += " ON " + " AND ".join([f"{alias}.id = x.id", f"{alias}.day = {self.pick(columns)}", *plain])
        return text, [*merged, *(f"{each}.{name}" for each in aliases for name in ("day", "day", "seen"))], aliases

    def select(self, depth, tables):
        """Its columns are day, seen, id and n."""
        source, columns, aliases = self.source(depth, tables)
        day, seen, own = self.pick(columns), self.pick(columns), self.pick(aliases)
        tests = [self.date_test(columns) for _ in range(self.pick([0, 1, 1, 2]))]
        rest = f"FROM {source}" + (" WHERE " + self.pick([" AND ", " AND ", " OR "]).join(tests) if tests else "")
        start = f"SELECT {day} AS day, {seen} AS seen, {own}.id"
        window = f"OVER (PARTITION BY {self.pick([day, seen, f'{own}.id'])})"
        shapes = [
            *[f"{start}, {own}.n {rest}"] * 3,
            f"SELECT {self.moved(day)} AS day, @run_date AS seen, {own}.id, {own}.n {rest}",
            f"SELECT DISTINCT {day} AS day, {seen} AS seen, {own}.id, 1 AS n {rest}",
            f"SELECT {day} AS day, MAX({seen}) AS seen, MIN({own}.id) AS id, SUM({own}.n) AS n {rest} GROUP BY 1",
            f"{start}, SUM({own}.n) {window} AS n {rest}",
            f"{start}, {own}.n {rest} QUALIFY {own}.n = MAX({own}.n) {window} AND {self.pick(columns[-3:])} <= today",
            f"{start}, {own}.n {rest} ORDER BY 4, 1, 2, 3 LIMIT 40",
            f"{start}, (SELECT SUM(w.n) FROM raw.b AS w WHERE w.day = {columns[-2]} - 1) AS n {rest}",
            f"SELECT day, seen, id, n FROM (SELECT {own}.* {rest})",
            f"SELECT day, seen, id, n FROM (SELECT {own}.* REPLACE ({seen} AS day) {rest})",
        ]
        operation = self.pick(["UNION ALL", "UNION ALL", "UNION DISTINCT", "EXCEPT DISTINCT"])
        other = f"SELECT {self.pick(['day, seen', 'seen, day'])}, id, n FROM {self.pick(tables)}"
        return self.pick([*shapes, *(f"({self.pick(shapes)}) {operation} ({other})" for _ in range(2))])
