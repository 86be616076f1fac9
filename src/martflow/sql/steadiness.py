"""Whether a query gives the same rows whenever its tables hold the same rows. In doubt, it does not."""

import re
from collections.abc import Collection

from sqlglot import TokenType

from martflow.sql.edits import tokens_of
from martflow.sql.functions import calls_in, replace_calls
from martflow.sql.names import TableName

_VARYING = re.compile(
    r"@"  # The date, or a system variable.
    r"|\b(CURRENT_(DATE|TIME|DATETIME|TIMESTAMP|USER)|SYSTEM_TIME|TABLESAMPLE|DIFFERENTIAL_PRIVACY)\b"
    r"|\b(INFORMATION_SCHEMA|__TABLES\w+|LANGUAGE (JS|PYTHON)|REMOTE WITH)\b"
    r"|\b(RAND|GENERATE_UUID|SESSION_USER|EXTERNAL_\w+|APPENDS|CHANGES|VECTOR_SEARCH) \("
)
_CALL_BY_PATH = re.compile(r"\b(\w+(?: ?\. ?\w+)+) \(")
_BUILT_IN = re.compile(r"SAFE\.\w+|(SAFE\.)?(NET|HLL_COUNT|KLL_QUANTILES)\.\w+")
_TEXTS = (TokenType.STRING, TokenType.RAW_STRING, TokenType.BYTE_STRING)


def is_steady(text: str, default_project: str, own_functions: Collection[TableName] = ()) -> bool:
    """The caller answers for `own_functions`. Any other that is not built in could do anything."""
    text = replace_calls(text, calls_in(text, default_project, own_functions), dict.fromkeys(own_functions, "own"))
    code = " ".join("''" if token.token_type in _TEXTS else token.text for token in tokens_of(text)).upper()
    calls = (path.replace(" ", "") for path in _CALL_BY_PATH.findall(code))
    return bool(code) and not _VARYING.search(code) and all(map(_BUILT_IN.fullmatch, calls))
