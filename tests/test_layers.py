import ast
import tomllib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "llmeval"
LAYERS = [
    "cli",
    "web",
    "report",
    "online",
    "runs",
    "analysis",
    "checks",
    "rows",
    "read",
    "judges",
    "tasks",
    "grading",
    "labels",
    "scores",
    "betting",
    "stats",
    "sampling",
]


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    banned = [f"llmeval.{above}." for above in LAYERS[: LAYERS.index(layer)]]
    if layer in ("betting", "stats", "sampling"):
        banned += ["pandas.", "pyarrow."]
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        assert not [name for name in imported_modules(path) if f"{name}.".startswith(tuple(banned))], path


def test_other_packages_use_rows_through_its_interface():
    modules = {path.stem for path in PACKAGE.glob("rows/*.py")}
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("rows/*.py")):
        inside = [name for name in imported_modules(path) if name.startswith("llmeval.rows.")]
        assert not [name for name in inside if name.count(".") > 2 or name.split(".")[2] in modules], path


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(PACKAGE.parent).parts) for path in PACKAGE.rglob("__init__.py")}
    assert found == {name for name in listed if ".builtin." not in name}
