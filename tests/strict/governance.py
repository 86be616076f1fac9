"""Row policies, policy tags and authorizations: what they hide from the account, and what a job then says."""

import re

from tests.strict import zeta
from tests.strict.refusal import RefusalError

ACCOUNT = "local-bigquery@localhost"


def tags_in(fields):
    for field in fields:
        yield from (field.get("policyTags") or {}).get("names") or ()
        yield from tags_in(field.get("fields") or ())


def mentions_tags(fields):
    return any("policyTags" in field or mentions_tags(field.get("fields") or ()) for field in fields)


class Governance:
    def __init__(self, emulator):
        self._emulator = emulator
        self.masked = set()
        """The policy tags whose columns the account sees masked. It may read all others."""
        self.fine_grained = set()
        """The names of the tables with fine-grained DML."""
        self.expired = set()
        """The routines that have been updated since they were authorized, each with the dataset."""
        self._authorized = {}

    def enable_fine_grained_dml(self, name):
        self.fine_grained.add(tuple(name.split(".")))
        self._emulator.send("POST", f"/fine-grained-dml/{name}")

    def row_policies(self, name):
        return (self._emulator.get(*name[:2], "tables", name[2], "rowAccessPolicies") or {}).get(
            "rowAccessPolicies", []
        )

    def require_all_rows(self, name):
        policies = self.row_policies(name)
        is_for_all = (each for each in policies if each["filterPredicate"].strip().upper() == "TRUE")
        if policies and not any(
            {f"user:{ACCOUNT}", "allAuthenticatedUsers"} & set(each["grantees"]) for each in is_for_all
        ):
            message = f"Access Denied: Table {name[2]}: User does not have full access to the table's rows."
            raise RefusalError("true filter", message, "accessDenied")

    def require_to_list(self, name, table, selected):
        self.require_all_rows(name)
        self.require_plain_dml(name)
        fields = [each for each in table["schema"].get("fields", ()) if not selected or each["name"] in selected]
        if self.masked & set(tags_in(fields)):
            raise RefusalError("masking", f"Access Denied: Table {name[2]}: a policy tag protects it.", "accessDenied")

    def require_plain_dml(self, name):
        if name in self.fine_grained:
            raise RefusalError("fine-grained DML", f"The operation is not supported for {name[2]}.", "invalid")

    def tables_behind(self, name, table):
        """A table itself, or those that a view reads."""
        if "view" not in table:
            return {name: table}
        paths = (".".join(path).split(".") for path in zeta.table_paths(table["view"]["query"]))
        names = (tuple([name[0], *parts][-3:]) for parts in paths if "INFORMATION_SCHEMA" not in parts)
        found = ((each, self._emulator.readable(each)) for each in names)
        return {key: value for each, its in found if its for key, value in self.tables_behind(each, its).items()}

    def tags_read_by(self, statement):
        """Of the columns that it scans, where the account is not shown masked values. It does not look into views."""
        fields = {name: table["schema"].get("fields", ()) for name, table in statement.reads.items()}
        if statement.noun in ("VIEW", "ROUTINE") or not any(tags_in(each for its in fields.values() for each in its)):
            return set()
        used = {column for _, column in statement.billed_columns}
        return set(tags_in(each for its in fields.values() for each in its if each["name"] in used)) - self.masked

    def statistics(self, statement):
        """What a job tells of the tables that it has read."""
        read = {
            key: value
            for name, table in statement.reads.items()
            if "INFORMATION_SCHEMA" not in name[2] and statement.noun not in ("VIEW", "ROUTINE")
            for key, value in self.tables_behind(name, table).items()
        }
        keys = ("projectId", "datasetId", "tableId")
        found = {"query": {"referencedTables": [dict(zip(keys, name, strict=True)) for name in read]}}
        if any(map(self.row_policies, read)):
            found["rowLevelSecurityStatistics"] = {"rowLevelSecurityApplied": True}
        used = {column for _, column in statement.billed_columns}
        fields = [each for table in read.values() for each in table["schema"].get("fields", ()) if each["name"] in used]
        if self.masked & set(tags_in(fields)):
            found["dataMaskingStatistics"] = {"dataMaskingApplied": True}
        return found

    def note_access(self, dataset, entries):
        """An entry that has expired stays so until it is taken out of the list."""
        routines = {tuple(each["routine"].values()) for each in entries if "routine" in each}
        self.expired -= {(routine, dataset) for routine in self._authorized.get(dataset, set()) - routines}
        self._authorized[dataset] = routines

    def note_update(self, routine):
        self.expired |= {(routine, dataset) for dataset, routines in self._authorized.items() if routine in routines}


def policy_statement(code):
    """The table's path, and for a new policy its filter."""
    found = re.match(
        r"(?:CREATE|DROP)(?: OR REPLACE| ALL)? ROW ACCESS POLIC.*? ON (\S+)(?:.* FILTER USING (.*))?", code, re.S
    )
    return found and (found[1].replace("`", ""), found[2])
