"""What the record tells a resumed run. It can only add to the work: the receipts decide what is current."""

import hashlib

from martflow.planning.outcomes import Status
from martflow.planning.previous_runs import Attempt
from martflow.project.project import Project
from martflow.project.yaml_file import as_text

# Editing these changes no row and no verdict.
_INERT = {
    *("description", "owner", "tags", "notes", "key", "applies_to"),
    *("deadline", "timeout", "maximum_bytes_billed", "wait", "poll", "look_back_days", "look_ahead_days"),
    *("page", "columns", "restate", "used_by"),
}


def definition_hash(project: Project, node: str) -> str:
    if mart := project.marts.get(node):
        sql = mart.sql + (mart.function.signature if mart.function else "")
        settings = mart.settings.model_dump(exclude=_INERT, exclude_defaults=True)
        settings |= {"columns": types} if (types := mart.settings.column_types) else {}
    elif source := project.sources.get(node):
        sql, settings = "", source.rule.model_dump(exclude=_INERT, exclude_defaults=True)
    else:
        validation = project.validations[node]
        settings, *shared = (suite.model_dump(exclude=_INERT, exclude_defaults=True) for suite in validation.suites)
        # 007 and 7 are one number, but two codes.
        spelled = [each.written for each in validation.entries if each.written != as_text(each.expectation.kwargs)]
        own = "".join(sql for each in validation.entries if each.own_type for _, sql in each.queries())
        sql, settings = (
            (validation.sql or "") + own,
            settings | ({"more": [shared, spelled]} if shared or spelled else {}),
        )
    return hashlib.sha256(repr((sql.strip(), sorted(settings.items()))).encode()).hexdigest()[:16]


def went_well(project: Project, node: str, attempt: Attempt | None) -> bool:
    """Whether a node's last attempt passed, with the files as they are now."""
    if attempt is None or attempt.status not in (Status.SUCCEEDED, Status.WAIVED, Status.SKIPPED):
        return False
    if project.problems_of([node]) and attempt.status != Status.WAIVED:
        return False
    return attempt.definition == definition_hash(project, node)
