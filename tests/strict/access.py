"""Who may do what."""

import re

from tests.helpers import REPOSITORY
from tests.strict.refusal import RefusalError

_VIEWER = {"datasets.get", "tables.get", "tables.getData", "tables.getIamPolicy", "tables.list", "routines.get"}
_EDITOR = _VIEWER | {"datasets.create", "tables.create", "tables.delete", "tables.update", "tables.updateData"}
_EDITOR |= {"routines.create", "routines.update", "routines.delete"}
_OWNER = _EDITOR | {"datasets.delete", "datasets.update", "tables.setIamPolicy", "tables.setCategory"}
_OWNER |= {f"rowAccessPolicies.{each}" for each in ("list", "create", "update", "delete", "setIamPolicy")}
# The permissions of each role that bear on datasets, tables, jobs and policy tags, from docs/access-control.
ROLES = {
    "bigquery.jobUser": {"jobs.create"},
    "bigquery.dataViewer": _VIEWER,
    "bigquery.dataEditor": _EDITOR,
    "bigquery.dataOwner": _OWNER,
    "datacatalog.viewer": {"taxonomies.get"},
    "datacatalog.categoryFineGrainedReader": {"categories.fineGrainedGet"},
    "artifactregistry.writer": set(),
}
FOR_A_NIGHT = ROLES["bigquery.jobUser"] | _EDITOR


def _for_a_sandbox(on):
    """The permissions that the manual's table of roles grants on the resources that it describes with these words."""
    rows = re.findall(r"\| `roles/(bigquery\.\w+)` \| (.*) \|", (REPOSITORY / "docs/sandboxes.md").read_text("utf-8"))
    (role,) = (role for role, where in rows if where.startswith(on))
    return ROLES[role]


class Access:
    """By default a night's roles are held on every project, and every policy tag may be set and read. A dataset's creator
    owns it on BigQuery, but users may create them first, so here a creator gains only the right to delete it.
    """

    def __init__(self):
        self.grants = {"*": FOR_A_NIGHT | {"taxonomies.get", "categories.fineGrainedGet"}}
        self.withheld = set()
        self.authorized_views = set()

    def narrow(self, billing_project, sources, marts):
        """`marts` are datasets, or a whole project."""
        self.grants = {billing_project: set(ROLES["bigquery.jobUser"])}
        for scopes, permissions in ((sources, _VIEWER), (marts, _EDITOR)):
            for scope in scopes:
                self.grants[scope] = self.grants.get(scope, set()) | permissions

    def as_in_a_sandbox(self, production, own):
        """Both are projects."""
        self.grants = {
            production: _for_a_sandbox("production's"),
            own: _for_a_sandbox("the billing project") | _for_a_sandbox("the sandbox's"),
        }

    def as_an_owner(self):
        self.grants["*"] = self.grants["*"] | _OWNER

    def created(self, project, dataset):
        self.grants.setdefault(f"{project}.{dataset}", set()).add("datasets.delete")

    def require(self, permission, *name, rule="permission"):
        scopes = ("*", name[0], ".".join(name[:2]))
        if permission in self.withheld or not any(permission in self.grants.get(scope, ()) for scope in scopes):
            kind = ("Project", "Dataset", "Table")[len(name) - 1]
            resource = ":".join(filter(None, [name[0], ".".join(name[1:])]))
            message = f"Access Denied: {kind} {resource}: Permission bigquery.{permission} denied."
            raise RefusalError(rule, message, "accessDenied")

    def require_to_set(self, tags):
        for tag in tags:
            self._require_on_a_tag("taxonomies.get", tag.partition("/policyTags/")[0], "set category")

    def require_to_read(self, tags):
        for tag in tags:
            self._require_on_a_tag("categories.fineGrainedGet", tag, "tagged column")

    def _require_on_a_tag(self, permission, resource, rule):
        if not any(permission in self.grants.get(scope, ()) for scope in ("*", resource)):
            message = f"Access Denied: User does not have permission to access policy tag {resource}."
            raise RefusalError(rule, message, "accessDenied")

    def require_to_redefine(self, view):
        if ".".join(view) in self.authorized_views:
            self.require("datasets.update", *view[:2], rule="authorized view")
