"""Names and projects for the tests that need no warehouse."""

from datetime import date

PARTITION = "mode: partition\npartition_by: day\n"


def march(day):
    return date(2025, 3, day)


def node(name):
    return name if "shop-prod" in name else f"shop-prod.{name}" if "." in name else f"shop-prod.marts.{name}"


def project_of(folder, **marts):
    for name, (sql, settings) in marts.items():
        folder.write({f"sql/{name}.sql": sql, f"sql/{name}.yml": settings})
    project = folder.load()
    assert project.problems == []
    return project
