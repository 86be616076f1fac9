"""The Jinja behind a compiled query, and the values that compiling has frozen into it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import cache, cached_property

from martflow.importing.manifest import Macro, Manifest, Node
from martflow.problems import listed

DBTS_OWN = ("dbt", "dbt_bigquery")
_PREFIXES = ("", "default__", "bigquery__")
_NEVER_FROZEN = ("is_incremental", "get_where_subquery", "set_sql_header")
_DAYS_THAT_LOOK_LIKE_TODAY = 40
_FROZEN = {
    r"\b(run_query|load_result|date_spine|get_intervals_between)\s*\(": (
        "Jinja queried the warehouse, and the values that it got are now written in the SQL. "
        "If they can change, put that query in their place."
    ),
    r"\b(get_columns_in_relation|get_columns_in_query|get_relation|load_relation|list_relations\w*)\s*\(": (
        "Jinja looked up tables or their columns, and what it found is now written in the SQL. "
        "See that the list is whole, and keep it so by hand."
    ),
    r"\b(run_started_at|invocation_id)\b|\.(now|utcnow|today)\s*\(\s*\)\s*[-+.]|\bmodules\.datetime\b": (
        "Jinja used the time or the id of dbt's run, which is now written in the SQL. "
        "Put @run_date, CURRENT_TIMESTAMP() or GENERATE_UUID() in its place."
    ),
}


@cache
def _code_of(template: str) -> str:
    """Its Jinja, without its SQL and its comments."""
    return " ".join(re.findall(r"\{\{.*?\}\}|\{%.*?%\}", re.sub(r"(?s)\{#.*?#\}", "", template), re.DOTALL))


class Macros:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    @cached_property
    def by_name(self) -> dict[str, list[Macro]]:
        """Those of the project and its packages. The project's own come first."""
        found, project = defaultdict[str, list[Macro]](list), self._manifest.metadata.project_name
        for _, macro in sorted(self._manifest.macros.items(), key=lambda it: (it[1].package_name != project, it[0])):
            if macro.package_name not in DBTS_OWN:
                found[macro.name].append(macro)
        return dict(found)

    def called_by(self, node: Node) -> list[Macro]:
        """By its query itself, and not by its hooks or by another macro."""
        hooks = " ".join(hook.sql for hook in (*node.config.pre_hook, *node.config.post_hook))
        macros = filter(None, map(self._manifest.macros.get, dict.fromkeys(node.depends_on.macros)))
        named = (each for each in macros if re.search(rf"\b{re.escape(each.name)}\s*\(", node.raw_code))
        return [each for each in named if each.name not in _NEVER_FROZEN and f"{each.name}(" not in hooks]

    def behind(self, node: Node) -> list[Macro]:
        """All that its query can have come from, but for dbt's own."""
        found, pending = dict[int, Macro](), self.called_by(node)
        while pending:
            macro = pending.pop()
            if id(macro) not in found and macro.package_name not in DBTS_OWN:
                found[id(macro)] = macro
                pending += filter(None, map(self._manifest.macros.get, macro.depends_on.macros))
                pending += (each for prefix in _PREFIXES[1:] for each in self.by_name.get(prefix + macro.name, ()))
        return list(found.values())

    def text_of(self, node: Node) -> str:
        return "\n".join([node.raw_code, *(each.macro_sql for each in self.behind(node))])

    def code_of(self, node: Node) -> str:
        return " ".join(map(_code_of, [node.raw_code, *(each.macro_sql for each in self.behind(node))]))

    def variables_of(self, node: Node) -> set[str]:
        return set(re.findall(r"""\b(?:env_)?var\s*\(\s*["']([^"']+)""", self.code_of(node)))

    def is_overridden(self, name: str, package: str) -> bool:
        """Whether another package, or the project, has a macro that dbt may call in place of this one."""
        rivals = (each for prefix in _PREFIXES for each in self.by_name.get(prefix + name, ()))
        project = self._manifest.metadata.project_name
        return any(each.package_name == project != package for each in rivals)

    def doubts(self, node: Node, sql: str) -> Iterator[str]:
        """Why this text may give other rows tomorrow than dbt would."""
        code = self.code_of(node)
        yield from (why for pattern, why in _FROZEN.items() if re.search(pattern, code))
        if days := self.frozen_days(node, sql):
            yield f"Jinja wrote {listed(days)} into the SQL. If that moves with each run, put @run_date in its place."

    def frozen_days(self, node: Node, sql: str) -> list[str]:
        """Dates near the day of compiling that no template spells out. A scheduler may pass one as a variable."""
        compiled_at, found = self._manifest.metadata.generated_at, []
        for text in sorted(set(re.findall(r"(?<!\d)20\d\d-?\d\d-?\d\d(?!\d)", sql))) if compiled_at else ():
            with suppress(ValueError):
                assert compiled_at
                if abs((date.fromisoformat(text) - compiled_at.date()).days) <= _DAYS_THAT_LOOK_LIKE_TODAY:
                    found.append(text)
        written = f"{self.text_of(node)} {node.config.where} {node.test_metadata}" if found else ""
        return [text for text in found if text not in written]
