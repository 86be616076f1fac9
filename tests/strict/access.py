"""Who may do what. The roles are those that docs/deploy.md tells users to grant."""

import re

from tests.helpers import REPOSITORY
from tests.strict.refusal import RefusalError

_VIEWER = {"datasets.get", "tables.get", "tables.getData", "tables.getIamPolicy", "tables.list", "routines.get"}
_EDITOR = _VIEWER | {"datasets.create", "tables.create", "tables.delete", "tables.update", "tables.updateData"}
_EDITOR |= {"routines.create", "routines.update", "routines.delete"}
_OWNER = _EDITOR | {"datasets.delete", "datasets.update", "tables.setIamPolicy", "tables.setCategory"}
_OWNER |= {f"rowAccessPolicies.{each}" for each in ("list", "create", "update", "delete", "setIamPolicy")}
# The permissions of each role that bear on datasets, tables and jobs, from docs/access-control.
ROLES = {
    "jobUser": {"jobs.create"},
    "dataViewer": _VIEWER,
    "dataEditor": _EDITOR,
    "dataOwner": _OWNER,
}


def documented(on, page="deploy"):
    """The permissions that the manual's table of roles grants on the resources that it describes with these words."""
    rows = re.findall(r"\| `roles/bigquery\.(\w+)` \| (.*) \|", (REPOSITORY / f"docs/{page}.md").read_text("utf-8"))
    (role,) = (role for role, where in rows if where.startswith(on))
    return ROLES[role]


class Access:
    """By default the documented roles are held on every project. A dataset's creator owns it on BigQuery, but users may
    create them first, so here a creator gains only the right to delete it.
    """

    def __init__(self):
        self.grants = {"*": documented("the billing project") | documented("the marts' datasets")}
        self.withheld = set()
        self.authorized_views = set()

    def narrow(self, billing_project, sources, marts):
        """`marts` are datasets, or a whole project."""
        self.grants = {billing_project: set(documented("the billing project"))}
        for scopes, on in ((sources, "the sources' datasets"), (marts, "the marts' datasets")):
            for scope in scopes:
                self.grants[scope] = self.grants.get(scope, set()) | documented(on)

    def as_in_a_sandbox(self, production, own):
        """Both are projects."""
        self.grants = {
            production: documented("production's", "sandboxes"),
            own: documented("the billing project", "sandboxes") | documented("the sandbox's", "sandboxes"),
        }

    def as_an_owner(self):
        self.grants["*"] = self.grants["*"] | documented("the dataset of a mart with")

    def created(self, project, dataset):
        self.grants.setdefault(f"{project}.{dataset}", set()).add("datasets.delete")

    def require(self, permission, *name, rule="permission"):
        scopes = ("*", name[0], ".".join(name[:2]))
        if permission in self.withheld or not any(permission in self.grants.get(scope, ()) for scope in scopes):
            kind = ("Project", "Dataset", "Table")[len(name) - 1]
            resource = ":".join(filter(None, [name[0], ".".join(name[1:])]))
            message = f"Access Denied: {kind} {resource}: Permission bigquery.{permission} denied."
            raise RefusalError(rule, message, "accessDenied")

    def require_to_redefine(self, view):
        if ".".join(view) in self.authorized_views:
            self.require("datasets.update", *view[:2], rule="authorized view")
