"""The keys of access and layout, as people type them."""

import pytest

from tests.access.governed import PII


def settings(folder, own, defaults=""):
    project = folder.marts(m="SELECT 1 AS n").write({"sql/m.yml": own, "sql/_defaults.yml": defaults}).load()
    assert project.problems == []
    return project.marts["shop-prod.marts.m"].settings


def test_a_mart_adds_to_the_access_of_its_folder_entry_by_entry(folder):
    defaults = (
        "labels: {team: growth, tier: gold}\ngrants: {roles/a: ['group:a@x.com'], roles/b: ['group:b@x.com']}\n"
        f"row_policies: {{east: {{grantees: allUsers, filter: n = 1}}}}\ncolumns: {{email: {{policy_tag: {PII}}}}}"
    )
    found = settings(folder, "labels: {tier: , pii: true}\ngrants: {roles/b: []}\ncolumns: {EMAIL: STRING}", defaults)
    assert found.labels == {"team": "growth", "pii": "true"}
    assert found.grants == {"roles/a": ("group:a@x.com",), "roles/b": ()}
    assert list(found.row_policies) == ["east"]
    assert (found.columns["EMAIL"].type, found.columns["EMAIL"].policy_tag) == ("STRING", PII)
    assert settings(folder, "mode: view", defaults).row_policies == {}


@pytest.mark.parametrize("members", ["['group:a@x.com']", "group:a@x.com", "[group: a@x.com]", "'Group: a@x.com'"])
def test_a_principal_is_read_however_it_is_typed(folder, members):
    assert settings(folder, f"grants:\n  roles/a: {members}").grants == {"roles/a": ("group:a@x.com",)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("labels: {Team: a}", "is no label"),
        ('labels: {team: "a\')]"}', "is no label"),
        ("labels: {martflow_mode: a}", "martflow's own"),
        ("grants: {dataViewer: ['group:a@x.com']}", "is not a role"),
        ("grants: {roles/a: [a@x.com]}", "is not a principal"),
        ("row_policies: {a: {grantees: ['user:a\"@x.com'], filter: n = 1}}", "is not a principal"),
        ("row_policies: {a b: {grantees: allUsers, filter: n = 1}}", "cannot name a row policy"),
        ("row_policies: {a: {grantees: allUsers, filter: 'TRUE); DROP TABLE x; --'}}", "not one SQL condition"),
        ("row_policies: {a: {grantees: [], filter: n = 1}}", "grantees"),
        ("columns: {n: {policy_tag: pii}}", "is not a policy tag"),
        (f"mode: view\ncolumns: {{n: {{policy_tag: {PII}}}}}", "no policy tag on a view"),
        ("mode: view\nrow_policies: {a: {grantees: allUsers, filter: n = 1}}", "takes no row_policies"),
        ("partition_range: {start: 0, end: 9}", "needs partition_by"),
        ("partition_by: n\npartition_range: {start: 9, end: 0}", "end must be greater"),
        ("partition_by: n\npartition_range: {start: 0, end: 20000}", "10,000 partitions"),
        ("partition_by: n\npartition_grain: year\npartition_range: {start: 0, end: 9}", "Remove one"),
        ("mode: partition\npartition_by: n\npartition_range: {start: 0, end: 9}", "takes no partition_range"),
    ],
)
def test_a_mistake_is_named_where_it_stands(folder, text, message):
    (problem,) = folder.marts(m="SELECT 1 AS n").write({"sql/m.yml": text}).problems()
    assert problem.startswith("sql/m.yml:")
    assert message in problem
