"""JSON functions. Text that is not JSON gives NULL, and a result is text if the argument was."""

from collections.abc import Iterable

from sqlglot import exp

from martflow.sql import types as t
from martflow.sql.statements import WRITTEN
from martflow.warehouse.duckdb.calendar_sql import interval_parts, to_civil
from martflow.warehouse.duckdb.conversions import as_text, clock_text, from_text
from martflow.warehouse.duckdb.json_text import json_pointer
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import cast, isolated, member, using
from martflow.warehouse.duckdb.syntax import literal
from martflow.warehouse.duckdb.writer import Writer

_STRING = r'"(?:[^"\\]|\\.)*"'
_NUMBER_OUTSIDE_STRINGS = literal(rf"({_STRING})|(-?\d[\d.eE+-]*)")
_NO_NUMBER = r"(?i)(^|[\[:,])\s*-?(nan|inf)"
"""DuckDB takes these for numbers."""
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"  # Unicode keeps these out of all text.
_SCALARS: dict[type[exp.Expr], tuple[t.Type, str]] = {
    exp.String: (t.STRING, "'VARCHAR'"),
    exp.JSONBool: (t.BOOL, "'BOOLEAN'"),
    exp.Int64: (t.INT64, "'BIGINT', 'UBIGINT', 'DOUBLE'"),
    exp.Float64: (t.FLOAT64, "'BIGINT', 'UBIGINT', 'DOUBLE'"),
}
_TYPE_NAMES = {"OBJECT": "object", "ARRAY": "array", "VARCHAR": "string", "BOOLEAN": "boolean", "NULL": "null"}


def _scalar(json: str) -> str:
    return f"CASE WHEN json_type({json}) NOT IN ('OBJECT', 'ARRAY') THEN json_extract_string({json}, '$') END"


def _document(text: str, pointer: str, mark_numbers: bool) -> str:
    """DuckDB would give 10.5 for 10.50. As a string, a number stays as it was written."""

    def quoted(x: str) -> str:
        marked = rf"regexp_replace({x}, {_NUMBER_OUTSIDE_STRINGS}, '\1{_OPEN}\2{_CLOSE}', 'g')"
        before, after = (_OPEN, _CLOSE) if mark_numbers else ("", "")
        numbers = f"replace({marked}, '{_OPEN}{_CLOSE}', '')"
        return f"""replace(replace({numbers}, '{_OPEN}', '"{before}'), '{_CLOSE}', '{after}"')"""

    def readable(x: str, at: str) -> str:
        is_plain = f"json_valid({x}) AND NOT regexp_matches({x}, '{_NO_NUMBER}')"
        return f"CASE WHEN {is_plain} THEN {x} ELSE martflow_readable_json({x}, {at}) END"

    return using(quoted, using(readable, text, pointer))


def _pointer(path: exp.Expr | None, is_legacy: bool, node: exp.Expr, w: Writer) -> str:
    message = f"a path that {w.name(node)} does not take: "
    written = "$" if path is None else path.meta_get(WRITTEN, w.constant(path))
    if written is None and not isinstance(path, exp.JSONPath):

        def body(text: str) -> str:
            pointer = f"martflow_json_pointer({text}, {is_legacy})"
            return w.failing(node, f"{pointer} IS NULL", message, pointer, shown=text)

        return using(body, w.sql(path))
    if written and written.lower().startswith("lax"):
        w.refuse(node, "a lax JSON path", "Use UNNEST with JSON_QUERY_ARRAY.")
    if (pointer := json_pointer("$" if written is None else written, is_legacy)) is None:
        w.reject(node, f"{message}{written}")
    return literal(pointer)


def _unmarked(json: str) -> str:
    return f"""regexp_replace(CAST({json} AS VARCHAR), '"{_OPEN}|{_CLOSE}"', '', 'g')"""


@rule(exp.JSONExtract, exp.JSONExtractScalar, exp.JSONExtractArray, exp.JSONValueArray)
def extract(node: exp.Expr, w: Writer) -> str:
    is_text = w.type(node.this) != t.JSON
    gives_scalars = isinstance(node, exp.JSONExtractScalar | exp.JSONValueArray)
    pointer = _pointer(node.expression, w.name(node).startswith("JSON_EXTRACT"), node, w)
    document = w.sql(node.this)
    if is_text:
        document = _document(cast(document, t.STRING), pointer, mark_numbers=not gives_scalars)
    found = f"json_extract({document}, {pointer})"
    if isinstance(node, exp.JSONExtract):
        return f"nullif({_unmarked(found)}, 'null')" if is_text else found
    if isinstance(node, exp.JSONExtractScalar):
        return using(_scalar, found)

    def elements(json: str) -> str:
        values, is_array = f"json_extract({json}, '$[*]')", f"json_type({json}) = 'ARRAY'"
        if gives_scalars:
            is_array += f" AND NOT list_has_any(json_type({json}, '$[*]'), ['OBJECT', 'ARRAY'])"
            values = f"json_extract_string({json}, '$[*]')"
        elif is_text:
            values = f"list_transform({values}, lambda _each: {_unmarked('_each')})"
        return f"CASE WHEN {is_array} THEN {values} END"

    return using(elements, found)


@rule(exp.ParseJSON)
def parse(node: exp.ParseJSON, w: Writer) -> str:
    """DuckDB also reads NaN, a comma before a closing bracket, two keys of one name and numbers of any length."""
    rounds = bool(node.expression) and w.constant(node.expression.expression) == "round"

    def body(text: str, json: str) -> str:
        message = "text that is no JSON, or holds a number that is too long: "
        return w.failing(node, f"{json} IS NULL", message, cast(json, t.JSON), shown=text)

    return using(lambda x: using(body, x, f"martflow_parsed_json({x}, {rounds})"), cast(w.sql(node.this), t.STRING))


def _sorted(json: str) -> str:
    """A JSON value has its keys in order."""
    return cast(f"json_normalize({json})", t.JSON)


@rule(exp.LaxBool, exp.LaxFloat64, exp.LaxInt64, exp.LaxString)
def lax(node: exp.Expr, w: Writer) -> str:
    def body(json: str) -> str:
        text, kind = _scalar(json), f"json_type({json})"
        number = f"CASE WHEN {kind} <> 'BOOLEAN' THEN TRY({from_text(f'({text})', t.FLOAT64, node, w)}) END"
        if isinstance(node, exp.LaxInt64):
            exact = f"CASE WHEN {kind} = 'BOOLEAN' THEN CAST({text} = 'true' AS BIGINT) END"
            return f"coalesce({exact}, CASE WHEN {number} IS NOT NULL THEN TRY_CAST({text} AS BIGINT) END)"
        if isinstance(node, exp.LaxBool):
            spelled_out = f"CASE lower({text}) WHEN 'true' THEN true WHEN 'false' THEN false END"
            return f"CASE WHEN {kind} IN ('VARCHAR', 'BOOLEAN') THEN {spelled_out} ELSE {number} <> 0 END"
        if isinstance(node, exp.LaxString):
            return f"CASE WHEN {kind} = 'DOUBLE' THEN {as_text(number, t.FLOAT64)} ELSE {text} END"
        return number

    return isolated(body, w.sql(node.this))


@rule(*_SCALARS)
def scalar(node: exp.Expr, w: Writer) -> str | None:
    if isinstance(node, exp.String) and w.types.of(node.this) != t.JSON:
        return None
    kind, accepted = _SCALARS[type(node)]
    if node.expression and w.constant(node.expression.expression) != "round":
        w.refuse(node, "FLOAT64 with this wide_number_mode")

    def body(json: str) -> str:
        text = f"json_extract_string({json}, '$')"
        wrong = f"json_type({json}) NOT IN ({accepted})"
        wrong += f" OR TRY_CAST({text} AS DOUBLE) % 1 <> 0" if kind == t.INT64 else ""
        return w.failing(node, wrong, f"JSON that is no {kind.name}: ", cast(text, kind), shown=json)

    return using(body, w.sql(node.this))


def _value_text(node: exp.Expr, w: Writer) -> str:
    return _json_text(w.sql(node), w.type(node), w, quote_wide=False)


def _array_text(texts: Iterable[str]) -> str:
    return f"('[' || array_to_string(CAST([{', '.join(texts)}] AS VARCHAR[]), ',') || ']')"


@rule(exp.JSONArray)
def make_array(node: exp.JSONArray, w: Writer) -> str:
    return _sorted(_array_text(_value_text(each, w) for each in node.expressions))


@rule(exp.JSONObject)
def make_object(node: exp.JSONObject, w: Writer) -> str:
    """Of two values for one key, the first stays."""
    pairs = node.expressions
    if len(pairs) == 1 and (kind := w.type(pairs[0].expression)).parts and w.type(pairs[0].this).name == "ARRAY":
        each = _json_text("_each", kind.element, w, quote_wide=False)
        names, texts = w.sql(pairs[0].this), f"list_transform({w.sql(pairs[0].expression)}, lambda _each: {each})"
    else:
        names = cast(f"[{', '.join(w.sql(pair.this) for pair in pairs)}]", t.array_of(t.STRING))
        texts = cast(f"[{', '.join(_value_text(pair.expression, w) for pair in pairs)}]", t.array_of(t.STRING))

    def body(keys: str, values: str) -> str:
        pair = f"to_json(_key) || ':' || {values}[list_position({keys}, _key)]"
        members = f"list_transform(list_distinct({keys}), lambda _key: {pair})"
        is_odd = f"NOT coalesce(list_count({keys}) = len({keys}) AND len({keys}) = len({values}), false)"
        value = _sorted(f"'{{' || array_to_string({members}, ',') || '}}'")
        return w.failing(node, is_odd, "JSON_OBJECT takes one key that is not NULL for each value.", value)

    return isolated(body, names, texts)


@rule(exp.JSONKeysAtDepth)
def list_keys(node: exp.JSONKeysAtDepth, w: Writer) -> str:
    given = [each for each in node.iter_expressions() if each is not node.this]
    options = dict(
        (each.name.lower(), each.expression) if isinstance(each, exp.Kwarg) else ("max_depth", each) for each in given
    )

    def body(json: str, depth: str, mode: str) -> str:
        is_odd = f"{depth} < 1 OR {mode} NOT IN ('strict', 'lax', 'lax recursive')"
        value = f"martflow_json_keys(CAST({json} AS VARCHAR), coalesce({depth}, -1), {mode})"
        return w.failing(
            node, is_odd, "JSON_KEYS takes a depth from 1, and the mode strict, lax or lax recursive.", value
        )

    mode = w.sql(options["mode"]) if "mode" in options else "'strict'"
    return using(body, w.sql(node.this), w.sql(options.get("max_depth")), mode)


@rule(exp.JSONArrayAppend)
def append(node: exp.JSONArrayAppend, w: Writer) -> str:
    given = [each for each in node.expressions if not isinstance(each, exp.Kwarg)]
    option = next((each.expression for each in node.expressions if isinstance(each, exp.Kwarg)), exp.true())
    if not isinstance(option, exp.Boolean) or any(w.constant(path) is None for path in given[::2]):
        w.refuse(node, "JSON_ARRAY_APPEND with a path or an option that is not a constant")
    document = cast(w.sql(node.this), t.STRING)
    for path, value in zip(given[::2], given[1::2], strict=False):
        text = _value_text(value, w)
        elements = text if option.this and w.type(value).name == "ARRAY" else _array_text([text])
        elements = f"regexp_replace({elements}, '^null$', '[]')"
        document = f"martflow_json_appended({document}, {_pointer(path, False, node, w)}, {elements})"
    return _sorted(document)


@rule(exp.JSONType)
def type_name(node: exp.JSONType, w: Writer) -> str:
    cases = " ".join(f"WHEN '{theirs}' THEN '{ours}'" for theirs, ours in _TYPE_NAMES.items())
    return using(
        lambda x: f"CASE WHEN {x} IS NOT NULL THEN CASE json_type({x}) {cases} ELSE 'number' END END", w.sql(node.this)
    )


@rule(exp.JSONFormat)
def serialise(node: exp.JSONFormat, w: Writer) -> str:
    if (options := node.args.get("options")) and options != exp.false():
        w.refuse(node, f"{w.name(node)} with a second argument")
    kind, is_value = w.type(node.this), bool(node.args.get("to_json"))
    text = _json_text(w.sql(node.this), kind, w, quote_wide=not is_value)
    return _sorted(text) if is_value else text


def _json_text(value: str, kind: t.Type, w: Writer, quote_wide: bool) -> str:
    def write(x: str) -> str:
        if kind.name == "ARRAY":
            each = _json_text("_each", kind.element, w, quote_wide)
            return f"'[' || array_to_string(list_transform({x}, lambda _each: {each}), ',') || ']'"
        if kind.name == "STRUCT":
            fields = (
                f"to_json({literal(name)}) || ':' || {_json_text(member(x, key), part, w, quote_wide)}"
                for name, key, part in zip(kind.names, kind.keys, kind.parts, strict=True)
            )
            return f"CASE WHEN {x} IS NOT NULL THEN '{{' || concat_ws(',', {', '.join(fields)}) || '}}' END"
        text = as_text(x, kind)
        if kind == t.FLOAT64:
            quoted = f"to_json(replace(replace({text}, 'inf', 'Infinity'), 'nan', 'NaN'))"
            return f"CASE WHEN isfinite({x}) THEN {text} ELSE CAST({quoted} AS VARCHAR) END"
        if kind in t.NUMBERS:
            is_wide = (
                f"{x} % 1 <> 0 OR {x} NOT BETWEEN -9007199254740992 AND 9007199254740992" if quote_wide else "false"
            )
            return f"""CASE WHEN {is_wide} THEN '"' || {text} || '"' ELSE {text} END"""
        if kind == t.JSON:
            return f"json_normalize({x})"
        if kind in (t.DATETIME, t.TIMESTAMP):
            x = clock_text(to_civil(x, None), "%Y-%m-%dT%H:%M:%S") + (" || 'Z'" if kind == t.TIMESTAMP else "")
        elif kind == t.INTERVAL and not w.context.is_own:  # Local ledgers hold hashes of DuckDB's spelling.
            x = f"martflow_iso_interval({interval_parts(x)})"
        elif kind in (t.TIME, t.BYTES):
            x = text if kind == t.TIME else f"to_base64({x})"
        return f"CAST(to_json({x}) AS VARCHAR)"

    return f"coalesce({using(write, value)}, 'null')"
