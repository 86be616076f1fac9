"""What BigQuery's documents refuse, and the emulator lets through. refusal.py has each rule's page."""

import re
import unicodedata
from collections import Counter, defaultdict

from tests.strict.refusal import RefusalError
from tests.strict.statements import find

_KEPT_PREFIXES = (
    *("_TABLE_", "_FILE_", "_PARTITION", "_ROW_TIMESTAMP", "__ROOT__", "_COLIDENTIFIER"),
    *("_CHANGE_SEQUENCE_NUMBER", "_CHANGE_TYPE", "_CHANGE_TIMESTAMP"),
)
_CLUSTERED = ("BIGNUMERIC", "BOOL", "DATE", "DATETIME", "GEOGRAPHY", "INT64", "NUMERIC", "RANGE", "STRING", "TIMESTAMP")
_OLD_SPELLINGS = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}
LONGEST_QUERY = 1024 * 1024
MOST_TABLES_IN_PARTITIONS = 1000
MOST_PARTITIONS_IN_A_JOB = 4000


def column_names(fields, stored=True):
    """A query's result is a table too, but BigQuery names the columns of one that have no name."""

    def allowed(character):
        category = unicodedata.category(character)
        return category[0] in "LNM" or category in ("Pc", "Pd") or character in "&%=+:'<>#|" or character.isspace()

    for field in fields:
        name = field["name"]
        if not name or (name.startswith("$") and not stored):
            continue
        if len(name) > 300 or not all(map(allowed, name)) or name.upper().startswith(_KEPT_PREFIXES):
            raise RefusalError("column names", f'Invalid field name "{name}".')
        if len(field.get("description") or "") > 1024:
            raise RefusalError("description", f"The description for field {name} is too long.", "invalid")
        column_names(field.get("fields", ()), stored)
    for name, times in Counter(field["name"].lower() for field in fields).items():
        if name and times > 1:
            raise RefusalError("column names", f"Duplicate column names in the result are not supported: {name}")


def labels(given):
    def allowed(text):
        kinds = (each in "_-" or re.match("Ll|Lo|N", unicodedata.category(each)) for each in text)
        return all(kinds) and len(text) <= 63 and len(text.encode()) <= 128

    for key, value in given.items():
        if len(given) > 64 or not (key[:1].isalpha() and allowed(key) and allowed(value or "")):
            raise RefusalError("labels", f'Label "{key}: {value}" has invalid characters, or is too long.', "invalid")


def query_length(sql):
    if len(sql.encode()) > LONGEST_QUERY:
        raise RefusalError("query length", "The query is too large.", "invalid")


def table(resource):
    """A table as it would be after a request."""
    fields = resource.get("schema", {}).get("fields", ())
    by_name = {field["name"].lower(): field for field in fields}
    column_names(fields)
    labels(resource.get("labels") or {})
    if len(resource.get("description") or "") > 16_384:
        raise RefusalError("description", "The description for the table is too long.", "invalid")
    if any(field["type"] == "RANGE" and "rangeElementType" not in field for field in fields):
        raise RefusalError("analysis", "A RANGE column needs its element type.", "invalid")
    column = (resource.get("timePartitioning") or {}).get("field")
    if column and _type(by_name.get(column.lower())) not in ("DATE", "DATETIME", "TIMESTAMP"):
        raise RefusalError("partitioning", f"The field {column} cannot be used for time partitioning.", "invalid")
    clustering = (resource.get("clustering") or {}).get("fields", ())
    if len(clustering) > 4:
        raise RefusalError("clustering", f"{len(clustering)} clustering fields specified, exceeding the limit of 4.")
    for name in clustering:
        if (kind := _type(by_name.get(name.lower()))) not in _CLUSTERED:
            raise RefusalError("clustering", f"The field {name} of type {kind} is not supported for clustering.")


def _type(field):
    if field:
        return "ARRAY" if field.get("mode") == "REPEATED" else _OLD_SPELLINGS.get(field["type"], field["type"])
    return None


def kept_schema(statement, existing):
    """WRITE_TRUNCATE_DATA keeps the table's columns, so the result's must be those."""

    def shapes(fields):
        return {each["name"].lower(): (_type(each), shapes(each.get("fields", ()))) for each in fields}

    if shapes(statement.columns) != shapes(existing["schema"]["fields"]):
        raise RefusalError(
            "kept schema", "Invalid schema update. The result does not have the table's columns.", "invalid"
        )


def partition_columns(resource):
    if by_range := resource.get("rangePartitioning"):
        return {by_range["field"].lower()}
    if by_time := resource.get("timePartitioning"):
        return {by_time["field"].lower()} if by_time.get("field") else {"_partitiontime", "_partitiondate"}
    return set()


def partition_filter(statement):
    """Each read needs a predicate on the partitioning column alone."""
    if not any(each.get("requirePartitionFilter") for each in statement.reads.values()):
        return
    keys = ["filter_expr", "where_expr", "join_expr", "merge_expr"]
    # With any other condition, a MERGE must join all rows before it can look at its clauses.
    keys += ["match_expr"] if " ON FALSE " in statement.code.upper() else []
    predicates = [each for key in keys for each in statement.nodes(key)]
    filtered = [statement.ids_in(list(find(each, "resolved_column_ref_node"))) for each in _conjuncts(predicates)]
    tables = {".".join(name): resource for name, resource in statement.reads.items()}
    inserted_into = statement.nodes("table_scan")[0]["table"]["name"] if statement.verb == "INSERT" else None
    for name, columns in statement.scans():
        wanted = {key for key, column in columns.items() if column.lower() in partition_columns(tables[name])}
        if not tables[name].get("requirePartitionFilter") or any(ids and ids <= wanted for ids in filtered):
            continue
        if name == inserted_into:  # One of its scans only stands for the target.
            inserted_into = None
        else:
            raise RefusalError(
                "partition filter",
                f"Cannot query over table '{name}' without a filter that can be used for partition elimination",
            )


def _conjuncts(predicates):
    for predicate in predicates:
        call = (
            predicate.get("resolved_function_call_base_node", {})
            .get("resolved_function_call_node", {})
            .get("parent", {})
        )
        is_and = call.get("function", {}).get("name", "").endswith("$and")
        yield from _conjuncts(call["argument_list"]) if is_and else [predicate]


def partitions_view(statement, tables):
    """`tables` are those of the dataset. A filter that names some leaves the others unread."""
    if named := re.search(r"""\btable_name (?:IN \([^)]*\)|= ['"][^'"]*['"])""", statement.code, re.IGNORECASE):
        tables = set(tables) & set(re.findall(r"""['"]([^'"]*)['"]""", named[0]))
    if len(tables) > MOST_TABLES_IN_PARTITIONS:
        message = "INFORMATION_SCHEMA.PARTITIONS query attempted to read too many tables."
        raise RefusalError("partitions view", f"{message} Please add more restrictive filters.")


def parameters(statement):
    is_definition = statement.verb == "CREATE" and statement.noun in ("VIEW", "FUNCTION", "ROUTINE")
    if is_definition and re.search(r"(?<![@\w])@\w", re.sub(r"""(['"]).*?\1""", "", statement.code)):
        raise RefusalError("parameters", f"Query parameters cannot be used inside the body of a {statement.noun}.")


def recursion(statement):
    """It may stand only at the start of a whole query, and in no function."""
    for found in re.finditer(r"(?i)\bWITH RECURSIVE\b", re.sub(r"""(['"]).*?\1""", "", statement.code)):
        before = found.string[: found.start()]
        if statement.noun in ("FUNCTION", "ROUTINE") or re.search(r"(?i)\b(SELECT|WITH|FROM)\b", before):
            raise RefusalError("recursion", "WITH RECURSIVE is only allowed at the top level of the query.")


def altered_columns(statement, table):
    keys = table.get("tableConstraints") or {}
    foreign = [pair["referencingColumn"] for key in keys.get("foreignKeys", ()) for pair in key["columnReferences"]]
    fixed = [
        *(table.get("clustering") or {}).get("fields", ()),
        *keys.get("primaryKey", {}).get("columns", ()),
        *foreign,
    ]
    for name in re.findall(r"(?:DROP|RENAME) COLUMN `?([^` ,]+)", statement.code):
        if name.lower() in {*partition_columns(table), *map(str.lower, fixed)}:
            raise RefusalError("altered columns", f"Column {name} partitions, clusters or keys the table.")


def view_body(statement, paths, job_project):
    short = [path for path in map(".".join, paths) if path.count(".") < 2]
    if short and statement.noun == "VIEW" and statement.target[0] != job_project:
        raise RefusalError("view body", f"In a view of another project than the job's, {short[0]} needs its project.")


class UpdateRate:
    """The emulator is far quicker than BigQuery, so time passes as it would there: a second for each statement."""

    def __init__(self):
        self._now = 0
        self._updates = defaultdict(list)

    def spend(self, seconds):
        self._now += seconds

    def update(self, name, partitioned, is_dml=False):
        """DML counts towards the limit, and is never refused by it."""
        recent = self._updates[name] = [at for at in self._updates[name] if at > self._now - 10]
        if len(recent) >= (50 if partitioned else 5) and not is_dml:
            self.spend(3)  # As the caller backs off.
            message = "Exceeded rate limits: too many table update operations for this table."
            raise RefusalError("update rate", message, "rateLimitExceeded")
        recent.append(self._now)
