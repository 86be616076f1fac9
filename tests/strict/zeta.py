"""ZetaSQL, BigQuery's own analyser, on tables as the REST API describes them."""

import ctypes
import re
import threading
from functools import cache, lru_cache
from unittest import mock

import wasmtime
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToDict
from zetasql.core import wasm_client
from zetasql.core.exceptions import ServerError
from zetasql.wasi import get_wasm_path
from zetasql.wasi._pb2.zetasql.local_service import local_service_pb2 as service
from zetasql.wasi._pb2.zetasql.proto import options_pb2
from zetasql.wasi._pb2.zetasql.public import options_pb2 as features
from zetasql.wasi._pb2.zetasql.public import type_pb2

from tests.strict.refusal import RefusalError

_KINDS = {"INTEGER": "INT64", "FLOAT": "DOUBLE", "FLOAT64": "DOUBLE", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}
# What ZetaSQL can do and BigQuery's reference does not offer.
_NOT_IN_BIGQUERY = (
    *("ARRAY_EQUALITY", "ARRAY_ORDERING", "JSON_TYPE_COMPARISON", "LIMIT_OFFSET_EXPRESSIONS", "CONCAT_MIXED_TYPES"),
    *("IMPLICIT_COERCION_STRING_LITERAL_TO_BYTES", "TIMESTAMP_NANOS", "TIMESTAMP_PICOS", "LATERAL_JOIN"),
)
_lock = threading.RLock()
_catalogs = {}
_REMEMBERED = 2000  # Most statements are martflow's own, and come again.


class _Client(wasm_client.WasmClient):
    """The package copies memory a byte at a time."""

    def write_bytes(self, pointer, data):
        ctypes.memmove(self._address(pointer), data, len(data))

    def read_bytes(self, pointer, size):
        return ctypes.string_at(self._address(pointer), size)

    def _address(self, pointer):
        return ctypes.addressof(self.memory.data_ptr().contents) + pointer


@cache
def _client():
    config = wasmtime.Config()
    config.cache = True  # Compiling the analyser takes most of a minute.
    with mock.patch.object(wasm_client, "Config", return_value=config):
        return _Client(get_wasm_path())


def _call(method, request, reply):
    try:
        with _lock:
            return _client().call_grpc_func(f"ZetaSqlLocalService_{method}", request, reply)
    except ServerError as error:
        raise RefusalError("analysis", re.sub(r"\[at (\d+:\d+)\]", r"at [\1]", error.message)) from None


@cache
def language():
    request = service.LanguageOptionsRequest(maximum_features=True)
    options = _call("GetLanguageOptions", request, options_pb2.LanguageOptionsProto)
    off = {features.LanguageFeature.Value(f"FEATURE_{name}") for name in _NOT_IN_BIGQUERY}
    options.enabled_language_features[:] = set(options.enabled_language_features) - off
    options.enabled_language_features.append(features.LanguageFeature.Value("FEATURE_ALTER_COLUMN_SET_DATA_TYPE"))
    options.product_mode = features.PRODUCT_EXTERNAL
    del options.supported_statement_kinds[:]  # All of them.
    return options


def type_of(field):
    kind = _KINDS.get(field["type"], field["type"])
    found = type_pb2.TypeProto(type_kind=type_pb2.TypeKind.Value(f"TYPE_{kind}"))
    for inner in field.get("fields", ()):
        found.struct_type.field.add(field_name=inner["name"], field_type=type_of(inner))
    if kind == "RANGE":
        found.range_type.element_type.CopyFrom(type_of(field["rangeElementType"]))
    if field.get("mode") == "REPEATED":
        return type_pb2.TypeProto(type_kind=type_pb2.TYPE_ARRAY, array_type={"element_type": found})
    return found


def field_of(name, kind):
    """The reverse of `type_of`, from a type in an analysed statement."""
    if "array_type" in kind:
        return field_of(name, kind["array_type"]["element_type"]) | {"mode": "REPEATED"}
    field = {"name": name, "type": kind["type_kind"].removeprefix("TYPE_").replace("DOUBLE", "FLOAT64")}
    if "range_type" in kind:
        field["rangeElementType"] = field_of("", kind["range_type"]["element_type"])
    inner = kind.get("struct_type", {}).get("field", ())
    return field | {"fields": [field_of(each.get("field_name", ""), each["field_type"]) for each in inner]}


@lru_cache(maxsize=_REMEMBERED)
def table_paths(sql):
    """The names of the tables that a statement reads or changes rows of, each as the identifiers written."""
    request = service.ExtractTableNamesFromStatementRequest(sql_statement=sql, options=language())
    reply = _call("ExtractTableNamesFromStatement", request, service.ExtractTableNamesFromStatementResponse)
    return tuple(tuple(each.table_name_segment) for each in reply.table_name)


class Script:
    """The statements of one job, which share parameters, variables and temporary functions."""

    def __init__(self, parameters):
        self._shared = service.AnalyzeRequest()
        self._shared.options.language_options.CopyFrom(language())
        self._shared.simple_catalog.builtin_function_options.language_options.CopyFrom(language())
        for each in parameters:
            self._shared.options.query_parameters.add(name=each["name"], type=type_of(each["parameterType"]))

    def declare(self, names, query):
        """Variables of the type of a query's one column."""
        kind = query.resolved_query_stmt_node.output_column_list[0].column.type
        for name in names:
            self._shared.simple_catalog.constant.add(name_path=[name], type=kind).value.SetInParent()

    def define(self, statement, name=None):
        function = statement.resolved_create_statement_node.resolved_create_function_stmt_node
        path = [name] if name else list(function.parent.name_path)
        if any(list(each.name_path) == path for each in self._shared.simple_catalog.custom_function):
            return
        entry = self._shared.simple_catalog.custom_function.add(name_path=path, group="script")
        entry.mode = entry.DESCRIPTOR.fields_by_name["mode"].enum_type.values_by_name["SCALAR"].number
        entry.signature.append(function.signature)

    def analyse(self, sql, tables):
        """`tables` has, for each path written, the table's full name and its fields, pseudo-columns included."""
        request = service.AnalyzeRequest()
        request.CopyFrom(self._shared)
        for number, (path, (name, fields)) in enumerate(tables.items(), start=1):
            # BigQuery splits `a.b` at its dots, and takes the last part as the alias.
            for part in filter(lambda each: "." in each, path):
                sql = sql.replace(f"`{part}`", "`" + part.replace(".", "`.`") + "`")
            *outer, last = ".".join(path).split(".")
            catalog = request.simple_catalog
            for part in outer:
                catalog = next((each for each in catalog.catalog if each.name == part), None) or catalog.catalog.add(
                    name=part
                )
            if not any(each.name_in_catalog == last for each in catalog.table):
                table = catalog.table.add(name=".".join(name), name_in_catalog=last, serialization_id=number)
                for field in fields:
                    column = table.column.add(name=field["name"], type=type_of(field), is_writable_column=True)
                    column.is_pseudo_column = field.get("pseudo", False)
        request.sql_statement = sql
        return service.AnalyzeResponse.FromString(
            _analysis(request.SerializeToString(deterministic=True))
        ).resolved_statement


@lru_cache(maxsize=_REMEMBERED)
def _analysis(serialized):
    request = service.AnalyzeRequest.FromString(serialized)
    with _lock:
        request.registered_catalog_id = _registered(request.simple_catalog)
        request.ClearField("simple_catalog")
        return _call("Analyze", request, service.AnalyzeResponse).SerializeToString()


def _registered(catalog):
    """Setting up the built-in functions is most of an analysis, so the latest catalogues are kept."""
    key = catalog.SerializeToString(deterministic=True)
    if key not in _catalogs:
        request = service.RegisterCatalogRequest(simple_catalog=catalog)
        _catalogs[key] = _call("RegisterCatalog", request, service.RegisterResponse).registered_id
    if len(_catalogs) > 30:
        oldest = service.UnregisterRequest(registered_id=_catalogs.pop(next(iter(_catalogs))))
        _call("UnregisterCatalog", oldest, Empty)
    return _catalogs[key]


def as_tree(statement):
    return MessageToDict(statement, preserving_proto_field_name=True)


if __name__ == "__main__":
    language()  # Fills the cache.
