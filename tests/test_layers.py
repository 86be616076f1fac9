import ast

from tests.helpers import REPOSITORY

LAYERS = [
    {"problems"},
    {"sql"},
    {"modes"},
    {"project"},
    {"state"},
    {"planning"},
    {"warehouse"},
    {"validation", "record"},
    {"run"},
    {"reporting"},
    {"alerts"},
    {"orchestration", "review"},
    {"catalogue", "importing"},
    {"cli"},
]
RANK = {package: rank for rank, layer in enumerate(LAYERS) for package in layer}
SOURCE = REPOSITORY / "src/martflow"


def imports():
    for package in RANK:
        for file in [*SOURCE.glob(f"{package}.py"), *SOURCE.glob(f"{package}/**/*.py")]:
            for node in ast.walk(ast.parse(file.read_text("utf-8"))):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    module = node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
                    yield package, module.split(".")


def test_imports_point_one_way():
    inner = {(package, module[1]) for package, module in imports() if module[0] == "martflow"}
    assert ("cli", "project") in inner
    assert {(package, other) for package, other in inner if other != package and RANK[other] >= RANK[package]} == set()


def test_only_orchestration_imports_prefect():
    assert {package for package, module in imports() if module[0].startswith("prefect")} == {"orchestration"}
