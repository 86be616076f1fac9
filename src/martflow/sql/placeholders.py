"""Finds {names} in SQL. One in a string, a quoted name or a comment is only text."""

import re
from collections.abc import Callable, Iterator

_COMMENT = r"(?:--|\#)[^\n]*"
NOT_CODE = re.compile(
    rf"""( \'\'\'(?:\\.|[^\\])*?\'\'\' | \"\"\"(?:\\.|[^\\])*?\"\"\"
         | '(?:\\.|[^\\'\n])*+' | "(?:\\.|[^\\"\n])*+" | `(?:\\.|[^\\`\n])*+`
         | {_COMMENT} | /\*.*?\*/ )""",
    re.VERBOSE | re.DOTALL,
)
PLACEHOLDER = re.compile(r"\{ *(\w+) *\}")


def edit_code(sql: str, edit: Callable[[str], str]) -> str:
    """Applies the edit to each stretch between strings, quoted names and comments."""
    return "".join(part if index % 2 else edit(part) for index, part in enumerate(NOT_CODE.split(sql)))


def replace_in_code(sql: str, old: str, new: str) -> str:
    return edit_code(sql, lambda code: code.replace(old, new))


def only_code(sql: str) -> str:
    return " ".join(NOT_CODE.split(sql)[::2])


def quoted_parts(sql: str) -> Iterator[str]:
    return (part for part in NOT_CODE.findall(sql) if part[0] in "'\"`")


def line_comments(sql: str) -> Iterator[str]:
    return (part for part in NOT_CODE.findall(sql) if part[0] in "-#")
