import shutil
from pathlib import Path

import pytest

from martflow.importing.project import import_dbt
from tests.driver import Site
from tests.importing.nights import MANIFEST


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The folder that the dbt project in shop/ becomes, and the report."""
    root = tmp_path_factory.mktemp("imported")
    return root, import_dbt(MANIFEST, root, "US")[0]


@pytest.fixture
def site(shop, bench):
    return Site(with_marts_of(shop[0], bench))


def with_marts_of(root: Path, bench):
    """The bench keeps its own dataset, in place of `marts`."""
    for folder in ("sql", "expectations"):
        shutil.copytree(root / folder, bench.folder.root / folder, dirs_exist_ok=True)
    (bench.folder.root / "expectations/marts").rename(bench.folder.root / "expectations" / bench.dataset)
    for path in (*bench.folder.root.rglob("*.sql"), *bench.folder.root.rglob("*.yml")):
        path.write_text(bench.localised(path.read_text()).replace("dataset: marts", f"dataset: {bench.dataset}"))
    settings = bench.folder.root / "pyproject.toml"
    settings.write_text(settings.read_text().replace('"Asia/Tokyo"', '"UTC"\nskip_unchanged = true'))
    return bench
