"""The command that carries out a request where the run was started: on a worker, or at a terminal."""

import json
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace

from martflow.planning.outcomes import Outcome
from martflow.planning.request import Request
from martflow.project.names import BACKFILLS, RECOVERY, Names


def going_on(request: Request, causes: Collection[Outcome], lacking_parents: Sequence[str]) -> Request:
    """What to ask for after these root causes. Resuming alone would meet a mistyped date again."""
    resumed = request.resumed(lacking_parents)
    meant = max((each.rollback_to for each in causes if each.rollback_to), default=None)
    if meant is None:
        return resumed
    # No mart holds a later date than that one, unless it was mistyped, so the flag can roll back nothing else.
    permissions = replace(resumed.permissions, allow_rollback=True)
    return replace(resumed, first=meant, resume=meant == request.first, permissions=permissions)


def fresh(request: Request) -> Request:
    """One for the same target, from which advice is made."""
    return Request(
        root=request.root, target=request.target, is_deployed=request.is_deployed, project_dir=request.project_dir
    )


def command_for(request: Request, names: Names) -> str:
    if not request.is_deployed:
        return request.command
    given = request.flow_parameters | {"project_dir": request.project_dir and str(request.project_dir)}
    # The recovery deployment resumes unless it is told not to.
    resume = request.resume if request.resume == request.has_many_dates else None
    parameters = {name: value for name, value in given.items() if value and name not in ("resume", "allow_uncommitted")}
    parameters |= {} if resume is None else {"resume": resume}
    parameters |= {"waived_by": request.waived_by or "", "reason": request.reason or ""} if request.waive else {}
    first = sorted(parameters, key=lambda name: (not name.endswith("date"), name != "target"))
    deployment = names.flow(BACKFILLS if request.has_many_dates else RECOVERY)
    options = [word for name in first for word in ("-p", f"{name}={_typed(parameters[name])}")]
    return shlex.join(["prefect", "deployment", "run", deployment, *options])


def _typed(value: object) -> str:
    """Prefect reads a value as JSON if it can. A backtick is spelled out, as it could end a code block in Slack."""
    text = json.dumps(value, ensure_ascii=False, default=str).replace("`", r"\u0060")
    bare = re.fullmatch(r'"(?!true"|false"|null")([a-z][\w-]*|\d{4}-\d\d-\d\d)"', text)
    return bare[1] if bare else text
