"""dbt, with its clock and BigQuery's set to the time in the first argument. It runs in dbt's own environment."""

import re
import sys
from datetime import datetime

from dbt.adapters.bigquery import BigQueryConnectionManager
from dbt.cli.main import dbtRunner
from dbt.materializations.incremental.microbatch import MicrobatchBuilder

now, send, end_time = (
    datetime.fromisoformat(sys.argv[1]),
    BigQueryConnectionManager.raw_execute,
    MicrobatchBuilder.build_end_time,
)


def send_at_that_time(self, sql, *arguments, **options):
    sql = re.sub(r"(?i)current_date\(\)", f"DATE '{now.date()}'", sql)
    # The expiry of dbt's temporary tables goes by the real clock.
    sql = re.sub(r"(?i)(?<!expiration_timestamp=TIMESTAMP_ADD\()current_timestamp\(\)", f"TIMESTAMP '{now}'", sql)
    return send_in_turn(self, sql) if "declare " in sql else send(self, sql, *arguments, **options)


def send_in_turn(self, script):
    """The stand-in does not run the scripts of insert_overwrite, so their two variables are kept here."""
    variables, result = {}, None
    for statement in filter(None, (each.strip() for each in re.sub(r"(?s:/\*.*?\*/)|--.*", "", script).split(";"))):
        if found := re.fullmatch(r"(?s)declare (\w+) date default \((.*)\)", statement):
            ((day,),) = send(self, found[2])[1]
            variables[found[1]] = f"DATE '{day}'"
        elif found := re.fullmatch(r"(?s)set \((\w+)\) = \(\s*select as struct(.*)\)", statement):
            ((days,),) = send(self, f"select {found[2]}")[1]
            variables[found[1]] = f"ARRAY<DATE>{[str(day) for day in days]}"
        elif not statement.startswith(("declare ", "drop ")):  # dbt reads the last job, which must name a table.
            result = send(self, re.sub(r"\w+", lambda word: variables.get(word[0], word[0]), statement))
    return result


def end_time_then(self):
    self.default_end_time = now
    return end_time(self)


BigQueryConnectionManager.raw_execute = send_at_that_time
MicrobatchBuilder.build_end_time = end_time_then
sys.exit(not dbtRunner().invoke(sys.argv[2:]).success)
