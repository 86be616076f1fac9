"""Takes a job's text apart, and says what each statement reads and writes."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from tests.strict.zeta import field_of

_TOKEN = re.compile(
    r"""(?P<blank>--[^\n]*|\#[^\n]*|/\*.*?\*/|\s+)|'''.*?'''|\"\"\".*?\"\"\"|(['"`])(?:\\.|(?!\2).)*\2|.""", re.DOTALL
)
_HEAD = re.compile(
    r"(?P<verb>CREATE|DROP|ALTER|INSERT|UPDATE|DELETE|MERGE|TRUNCATE) (?P<replace>OR REPLACE )?(?P<temporary>TEMP\w* )?"
    r"(?P<noun>TABLE FUNCTION|TABLE|VIEW|FUNCTION|INTO|FROM)? ?(?P<lenient>IF (?:NOT )?EXISTS )?(?P<path>(?:`[^`]*`|[\w.-])+)",
    re.IGNORECASE,
)
DML = ("INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE")


@dataclass
class Statement:
    sql: str
    """With what precedes it in the job blanked out, so that errors have their place."""
    start: int
    code: str
    """Without comments, and with single spaces."""
    verb: str
    noun: str = ""
    path: str = ""
    replaces: bool = False
    lenient: bool = False
    """It says IF EXISTS or IF NOT EXISTS."""
    target: tuple | None = None
    reads: dict = field(default_factory=dict)
    """Each table's name, and its description by the API."""
    tree: dict = field(default_factory=dict)
    analysed: object = None
    cells: dict | None = None
    """For each table, the bytes that it reads of each partition and column. None unless it has been measured."""
    _by_key: dict = field(default_factory=dict)

    def nodes(self, key):
        """As `find` in its whole tree, which is walked only once."""
        if self.tree and not self._by_key:
            for node in _dicts(self.tree):
                for each, value in node.items():
                    self._by_key.setdefault(each, []).append(value)
        return self._by_key.get(key, [])

    @property
    def columns(self):
        """Of a query's result, or of the table or view that it makes."""
        if defined := next(iter(self.nodes("column_definition_list")), None):
            return [field_of(each["name"], each["type"]) for each in defined]
        listed = next(iter(self.nodes("output_column_list")), ()) if self.verb not in DML else ()
        return [field_of(each["name"], each["column"]["type"]) for each in listed]

    def scans(self):
        """Each read of a table: its name, and its columns by id."""
        for scan in (*self.nodes("resolved_table_scan_node"), *self.nodes("table_scan")):
            columns = scan.get("parent", {}).get("column_list", ())
            yield scan["table"]["name"], {each["column_id"]: each["name"] for each in columns}

    def origins(self):
        """For the id of a column of a WITH query, as it is read: the ids that it has inside."""
        entries = (each for listed in self.nodes("with_entry_list") for each in listed)
        inside = {each["with_query_name"]: next(iter(each["with_subquery"].values())) for each in entries}
        pairs = {}
        for read in self.nodes("resolved_with_ref_scan_node"):
            theirs = inside[read["with_query_name"]].get("parent", {}).get("column_list", ())
            for outer, inner in zip(read["parent"].get("column_list", ()), theirs, strict=False):
                pairs[outer["column_id"]] = inner["column_id"]
        return pairs

    def ids_in(self, node):
        origins = self.origins()

        def origin(column_id):
            return origin(origins[column_id]) if column_id in origins else column_id

        return {origin(each) for each in find(node, "column_id")}

    @cached_property
    def used_ids(self):
        """Of the columns whose values it uses. One that only passes through an inner * is not billed."""
        keys = ("resolved_column_ref_node", "column_ref", "output_column_list", "query_output_column_list")
        return self.ids_in([self.nodes(key) for key in keys])

    @property
    def billed_columns(self):
        """As (table, column) pairs."""
        used = self.used_ids
        return {(table, name) for table, columns in self.scans() for key, name in columns.items() if key in used}


def find(node, key):
    """Every value under this key, outermost first."""
    return (each[key] for each in _dicts(node) if key in each)


def _dicts(node):
    level = [node]
    while level:
        yield from (each for each in level if type(each) is dict)
        children = (each.values() if type(each) is dict else each for each in level)
        level = [inner for each in children for inner in each if type(inner) in (dict, list)]


def split(text):
    statements, start, code = [], 0, []
    for token in _TOKEN.finditer(text + "\n;"):
        if token[0] != ";":
            code.append(token[0] if not token["blank"] else "" if code[-1:] in ([], [" "], [""]) else " ")
            continue
        if "".join(code).strip():
            sql = re.sub(r"[^\n]", " ", text[:start]) + text[start : token.start()]
            statements.append(_statement(sql, start, "".join(code).strip()))
        start, code = token.end(), []
    return statements


def _statement(sql, start, code):
    if not (head := _HEAD.match(code)):
        verb = code.split()[0].upper()
        return Statement(sql, start, code, verb if verb in ("BEGIN", "COMMIT", "ROLLBACK", "DECLARE") else "SELECT")
    verb, noun = head["verb"].upper(), (head["noun"] or "").upper()
    path = "" if head["temporary"] else head["path"].replace("`", "")
    noun = "ROUTINE" if noun.endswith("FUNCTION") and path else noun
    return Statement(sql, start, code, verb, noun, path, bool(head["replace"]), bool(head["lenient"]))
