"""Holds one query job to the rules, statement by statement, on the tables as the earlier statements leave them."""

import re
from functools import cache
from itertools import accumulate

from tests.strict import meter, rules, zeta
from tests.strict.governance import policy_statement
from tests.strict.refusal import RefusalError
from tests.strict.statements import DML, find, split

_CALL = re.compile(r"((?:`[^`]*`|[\w-]+)(?:\.(?:`[^`]*`|\w+))*)\(")


class Review:
    def __init__(self, stand_in, project, job):
        self._stand_in, self._access, self._project = stand_in, stand_in.access, project
        self._governance = stand_in.governance
        self._query = job["configuration"]["query"]
        self._is_dry = job["configuration"].get("dryRun", False)
        self._script = zeta.Script(self._query.get("queryParameters", ()))
        self._tables, self._location_of = {}, cache(stand_in.emulator.location)
        self._transaction = None
        properties = {each["key"]: each["value"] for each in self._query.get("connectionProperties", ())}
        self.default_project = properties.get("dataset_project_id", project)
        self.location = job["jobReference"].get("location")
        self.passed = []
        """The statements that BigQuery would have run and kept."""

    def run(self):
        for statement in split(self._query["query"]):
            try:
                self._review(statement)
            except RefusalError:
                del self.passed[len(self.passed) if self._transaction is None else self._transaction :]
                raise
            if statement.verb in ("BEGIN", "COMMIT", "ROLLBACK"):
                self._transaction = len(self.passed) if statement.verb == "BEGIN" else None
            self.passed.append(statement)

    def _review(self, statement):
        if not self._is_dry:
            self._stand_in.fail_if_asked(statement)
        rules.parameters(statement)
        rules.recursion(statement)
        if policy := policy_statement(statement.code):
            self._row_policy(statement, *policy)
            return
        sql, variables = statement.sql, None
        if statement.verb == "DECLARE":
            sql, variables = _as_query(statement.code)
        if statement.path:
            statement.target = self._name(statement.path)
            self._locate(statement.target)
        if source := re.search(r"^CREATE TABLE \S+ (CLONE|COPY) (\S+)", statement.code):
            self._clone(statement, self._name(source[2].replace("`", "")), is_a_copy=source[1] == "COPY")
            return
        sql = self._with_routines(sql, statement)
        paths = zeta.table_paths(sql) if statement.verb not in ("DROP", "ALTER", "BEGIN", "COMMIT", "ROLLBACK") else []
        if statement.verb == "ALTER" and " COLUMN " in statement.code:
            paths = [(statement.path,)]
        if statement.verb == "CREATE":
            rules.view_body(statement, paths, self._project)
        analysed = self._script.analyse(sql, {path: self._read(statement, path) for path in paths})
        statement.tree, statement.analysed = zeta.as_tree(analysed), analysed
        if statement.noun != "VIEW":
            rules.partition_filter(statement)
        self._bill(statement)
        self._access.require_to_read(self._governance.tags_read_by(statement))
        if variables:
            self._script.declare(variables, analysed)
        elif statement.noun == "FUNCTION":
            self._script.define(analysed)
        elif statement.noun == "ROUTINE":
            self._access.require("routines.create", *statement.target[:2])
            if not self._is_dry:
                self._governance.note_update(statement.target)
        elif statement.verb in DML:
            self._access.require("tables.updateData", *statement.target)
            self._governance.require_all_rows(statement.target)
            self._count_update(statement.target, is_dml=True)
        elif statement.target:
            self._define(statement)
        elif statement.verb == "SELECT":
            self._select(statement)
        if statement.target and not self._is_dry:
            self._stand_in.meter.hand_on(statement.cells or (), statement.target)
        self._stand_in.rate.spend(0 if self._is_dry else 1)

    def _row_policy(self, statement, path, condition):
        name = self._name(path)
        statement.verb, statement.noun, statement.target = statement.code.split()[0], "POLICY", name
        self._locate(name)
        for permission in ("create" if condition else "delete", "setIamPolicy"):
            self._access.require(f"rowAccessPolicies.{permission}", *name)
        zeta.table_paths(statement.sql)  # For its syntax.
        if condition:
            fields = self._existing(name)["schema"]["fields"]
            self._script.analyse(f"SELECT 1 FROM d.t WHERE {condition}", {("d", "t"): (name, fields)})

    def _with_routines(self, sql, statement):
        """A call of a scalar one goes by a plain name, and that of a table function becomes a row of its columns."""
        for found in reversed(list(_CALL.finditer(sql))):
            parts = found[1].replace("`", "").split(".")
            name = tuple([self.default_project, *parts][-3:])
            if name == statement.target or not (routine := self._stand_in.routines.get(name)):
                continue
            self._access.require("routines.get", *name)
            if "TABLE FUNCTION" in routine.code:
                depths = accumulate((each == "(") - (each == ")") for each in sql[found.end(1) :])
                end = found.end(1) + list(depths).index(0) + 1
                columns = ", ".join(f"CAST(NULL AS {each['type']}) AS {each['name']}" for each in routine.columns)
                sql = f"{sql[: found.start()]}(SELECT {columns}){sql[end:]}"
            else:
                plain = re.sub(r"\W", "_", "_".join(name))
                self._script.define(routine.analysed, plain)
                sql = sql[: found.start()] + plain + sql[found.end(1) :]
        return sql

    def _name(self, path):
        parts = path.replace("INFORMATION_SCHEMA.", "INFORMATION_SCHEMA/").split(".")
        if len(parts) < 2:
            raise RefusalError("analysis", f'Table "{path}" must be qualified with a dataset.')
        return tuple(part.replace("/", ".") for part in [self.default_project, *parts][-3:])

    def _table(self, name):
        if name not in self._tables:
            self._tables[name] = self._stand_in.emulator.readable(name)
        return self._tables[name]

    def _locate(self, name):
        location = self._location_of(*name[:2])
        self.location = self.location or location
        if location is None or location.lower() != self.location.lower():
            message = f"Not found: Dataset {name[0]}:{name[1]} was not found in location {self.location or 'US'}"
            raise RefusalError("location" if location else "not found", message, "notFound")

    def _existing(self, name):
        if (table := self._table(name)) is None:
            message = f"Not found: Table {name[0]}:{name[1]}.{name[2]} was not found in location {self.location}"
            raise RefusalError("not found", message, "notFound")
        return table

    def _read(self, statement, path):
        name = self._name(".".join(path))
        if name[2] == "INFORMATION_SCHEMA.PARTITIONS":
            for permission in ("tables.get", "tables.list"):
                self._access.require(permission, *name[:2], rule="partitions view")
            rules.partitions_view(statement, self._stand_in.emulator.tables(*name[:2]))
        elif name != statement.target or statement.verb != "INSERT":
            self._access.require("tables.getData", *name)
        self._locate(name)
        table = statement.reads[name] = self._existing(name)
        pseudo = {"_TABLE_SUFFIX": "STRING"} if name[2].endswith("*") else {}
        if "_partitiontime" in rules.partition_columns(table):
            is_daily = table["timePartitioning"]["type"] == "DAY"
            pseudo |= {"_PARTITIONTIME": "TIMESTAMP", **({"_PARTITIONDATE": "DATE"} if is_daily else {})}
        fields = table["schema"].get("fields", ())
        return name, [*fields, *({"name": key, "type": kind, "pseudo": True} for key, kind in pseudo.items())]

    def _bill(self, statement):
        if self._stand_in.meter.is_on and statement.noun not in ("VIEW", "ROUTINE"):
            self._stand_in.meter.measure(statement, self._query.get("queryParameters", ()), self._behind)
        billed = meter.billed(statement)
        if billed > int(self._query.get("maximumBytesBilled") or billed) and not self._is_dry:
            message = f"Query exceeded limit for bytes billed. {billed} or higher required."
            raise RefusalError("bytes billed", message, "bytesBilledLimitExceeded")

    def _behind(self, view, columns):
        """No filter is followed into a view, so this is the most that BigQuery would read."""
        sql = f"SELECT {', '.join(f'`{each}`' for each in columns)} FROM ({view['view']['query']}\n)"
        job = {"jobReference": {}, "configuration": {"query": {"query": sql}, "dryRun": True}}
        review = Review(self._stand_in, self.default_project, job)
        review.run()
        return review.passed[-1].cells

    def _count_update(self, name, is_dml=False):
        if not self._is_dry:
            self._stand_in.rate.update(name, bool(rules.partition_columns(self._table(name) or {})), is_dml)

    def _select(self, statement):
        destination = self._query.get("destinationTable")
        rules.column_names(statement.columns, stored=bool(destination))
        if not destination:
            return
        name = statement.target = (destination["projectId"], destination["datasetId"], destination["tableId"])
        if "$" in name[2]:
            raise RefusalError("analysis", "The emulator would ignore this partition decorator.", "invalid")
        self._locate(name)
        self._access.require("tables.updateData", *name)
        if table := self._table(name):
            self._governance.require_all_rows(name)
            self._count_partitions(statement, table)
            if self._query.get("writeDisposition") == "WRITE_TRUNCATE_DATA":
                rules.kept_schema(statement, table)
            rules.table(table | {"schema": {"fields": statement.columns}})
        self._count_update(name)

    def _count_partitions(self, statement, table):
        """It takes running the query, so only a test that asks for it has this rule."""
        if not (self._stand_in.counts_partitions and (by_time := table.get("timePartitioning"))) or self._is_dry:
            return
        query = re.sub(r"^CREATE .*?\) AS ", "", statement.code)
        sql = f"SELECT COUNT(DISTINCT DATE_TRUNC(DATE({by_time['field']}), {by_time['type']})) FROM ({query})"
        count = next(iter(self._stand_in.admin(self.default_project).query(sql).result()))[0]
        if count > rules.MOST_PARTITIONS_IN_A_JOB:
            message = f"Too many partitions produced by query, allowed 4000, query produces at least {count} partitions"
            raise RefusalError("partition count", message, "invalidQuery")

    def _define(self, statement):
        name = statement.target
        if self._transaction is not None:
            raise RefusalError(
                "transaction", "DDL statements on permanent entities are not supported in a transaction."
            )
        if statement.verb == "CREATE":
            self._create(statement)
        elif self._table(name) or not statement.lenient:
            table = self._existing(name)
            if (table["type"] == "VIEW") != (statement.noun == "VIEW"):
                raise RefusalError(
                    "analysis", f"{name[2]} is a {table['type']}, and cannot be changed as a {statement.noun}."
                )
            self._access.require("tables.delete" if statement.verb == "DROP" else "tables.update", *name)
            self._count_update(name)
            rules.altered_columns(statement, table)
            if re.search("(DROP|RENAME) COLUMN", statement.code) and self._governance.row_policies(name):
                raise RefusalError("altered columns", f"{name[2]} has row access policies, so its columns must stay.")
            if renamed := re.search(r"RENAME TO `?([^`]+)", statement.code, re.IGNORECASE):
                self._tables[*name[:2], renamed[1]] = table
                self._stand_in.meter.hand_on([name], (*name[:2], renamed[1]))
            if renamed or statement.verb == "DROP":
                self._tables[name] = None

    def _depth(self, name):
        """How many clones lead to it."""
        base = (self._table(name) or {}).get("cloneDefinition", {}).get("baseTableReference")
        return 1 + self._depth((base["projectId"], base["datasetId"], base["tableId"])) if base else 0

    def _clone(self, statement, source, is_a_copy):
        """It is free, and needs no partition filter."""
        name = statement.target
        zeta.table_paths(statement.sql)  # For its syntax.
        self._locate(source)
        for permission in ("tables.get", "tables.getData"):
            self._access.require(permission, *source)
        for permission in ("tables.create", "tables.updateData", *["tables.delete"] * ("expiration" in statement.code)):
            self._access.require(permission, *name[:2])
        if self._existing(source)["type"] != "TABLE":
            raise RefusalError("clone", f"{source[2]} is not a table, so it cannot be cloned.")
        if self._governance.row_policies(source):
            self._access.require("rowAccessPolicies.list", *source, rule="cloned policies")
            self._governance.require_all_rows(source)
        self._governance.require_plain_dml(source)
        if not is_a_copy and self._depth(source) >= 3:
            raise RefusalError("clone chain", f"{source[2]} ends a chain of 3 clones.", "invalid")
        if self._table(name):
            raise RefusalError("not found", f"Already Exists: Table {name[0]}:{name[1]}.{name[2]}", "duplicate")
        rules.labels(dict(re.findall(r"\('(.*?)', '(.*?)'\)", statement.code)))
        self._count_update(name)
        self._stand_in.meter.hand_on([source], name)
        self._stand_in.rate.spend(1)

    def _create(self, statement):
        name, existing = statement.target, self._table(statement.target)
        self._access.require("tables.create", *name[:2])
        if existing and statement.replaces:
            self._access.require("tables.update", *name)
            self._access.require_to_redefine(name)
        elif existing and not statement.lenient:
            raise RefusalError("not found", f"Already Exists: Table {name[0]}:{name[1]}.{name[2]}", "duplicate")
        table = _described(statement)
        rules.table(table)
        if " AS " in statement.code:
            self._count_partitions(statement, table)
        self._count_update(name)
        self._tables[name] = existing if existing and statement.lenient else table


def _as_query(declaration):
    names, kind, default = re.fullmatch(
        r"DECLARE (\w+(?: ?, ?\w+)*) ?(.*?) ?(?:DEFAULT (.*))?", declaration, re.IGNORECASE | re.DOTALL
    ).groups()
    value = default or "NULL"
    return f"SELECT CAST({value} AS {kind})" if kind else f"SELECT {value}", re.findall(r"\w+", names)


def _described(statement):
    """The table that a CREATE statement makes, as the API would describe it."""

    keys = ("resolved_create_table_stmt_node", "resolved_create_table_as_select_stmt_node")
    clauses = next((node for key in keys for node in statement.nodes(key)), {})

    def columns_in(key):
        return [next(find(each, "column"))["name"] for each in clauses.get(key, ())]

    table = {"type": statement.noun, "schema": {"fields": statement.columns}}
    table["clustering"] = {"fields": columns_in("cluster_by_list")}
    if partitioned_by := columns_in("partition_by_list"):
        is_range = "RANGE_BUCKET" in statement.code.upper()
        unit = re.search(r"PARTITION BY \w+_TRUNC\(\S+ (\w+)\)", statement.code)
        layout = {"field": partitioned_by[0], "type": unit[1] if unit else "DAY"}
        table["rangePartitioning" if is_range else "timePartitioning"] = layout
    for option in next(find(statement.tree, "option_list"), ()):
        if option["name"] == "labels":
            texts = list(find(option, "string_value"))
            table["labels"] = dict(zip(texts[::2], texts[1::2], strict=True))
    return table
