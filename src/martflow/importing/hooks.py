"""Turns the hooks that only grant, or set row policies, into settings."""

import re
from typing import Any

from martflow.importing.macros import Macros
from martflow.importing.manifest import Node
from martflow.importing.rendering import RenderingError, render
from martflow.importing.verdicts import LeftError
from martflow.problems import cut
from martflow.sql.edits import on_one_line, statement_offsets, tokens_of

_TABLE = r"(?P<table>(?:`[^`]+`|[\w.-])+)"
_MEMBERS = r"""(?P<members>(?:\s*,?\s*(?:'[^']*'|"[^"]*"))+)\s*"""
_GRANT = re.compile(rf"(?i)GRANT (?P<roles>`[^`]+`(?: ?, ?`[^`]+`)*) ON (?:TABLE|VIEW) {_TABLE} TO{_MEMBERS}")
_POLICY = re.compile(
    r"(?i)CREATE (?:OR REPLACE )?ROW ACCESS POLICY (?:IF NOT EXISTS )?`?(?P<name>\w+)`? "
    rf"ON {_TABLE} GRANT TO ?\({_MEMBERS}\) ?FILTER USING ?\((?P<filter>.*)\)"
)
_DROP_POLICIES = re.compile(rf"(?i)DROP ALL ROW ACCESS POLICIES ON {_TABLE}")
_ADVICE = "Write what it does as a part of the query, or as `grants` or `row_policies`."


def access_of(node: Node, macros: Macros) -> dict[str, Any]:
    """The settings `grants` and `row_policies`. Raises LeftError for a hook that may do anything else."""
    grants = {role.removeprefix("+"): list(members) for role, members in node.config.grants.items() if members}
    policies: dict[str, object] = {}
    for statement in _statements(node, macros):
        found = _GRANT.fullmatch(statement) or _POLICY.fullmatch(statement) or _DROP_POLICIES.fullmatch(statement)
        if not found or found["table"].replace("`", "") not in (str(node.table), node.table.short(node.table.project)):
            raise LeftError(f"It has a hook that martflow cannot run: {cut(statement, 80)}. {_ADVICE}")
        members = re.findall(r"""['"]([^'"]+)['"]""", found.groupdict().get("members", ""))
        if found.re is _GRANT:
            for role in re.findall(r"`([^`]+)`", found["roles"]):
                grants[role] = list(dict.fromkeys([*grants.get(role, ()), *members]))
        elif found.re is _POLICY:
            policies[found["name"]] = {"grantees": members, "filter": found["filter"].strip()}
        else:
            policies.clear()
    return {"grants": grants, "row_policies": policies}


def _statements(node: Node, macros: Macros) -> list[str]:
    statements: list[str] = []
    for hook in (*node.config.pre_hook, *node.config.post_hook):
        try:
            script = render(hook.sql, node, macros)
        except RenderingError as error:
            raise LeftError(
                f"Only dbt can render its hook {cut(' '.join(hook.sql.split()), 80)}: {error}. {_ADVICE}"
            ) from None
        if not tokens_of(f"{script}\n;"):
            raise LeftError(f"Its hook has a quote or a comment that never ends. {_ADVICE}")
        starts = statement_offsets(script)
        statements += (
            on_one_line(script[start:end], {}).rstrip("; ")
            for start, end in zip(starts, [*starts[1:], None], strict=True)
        )
    return [each for each in statements if each]
