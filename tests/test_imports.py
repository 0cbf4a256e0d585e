"""The import direction between the packages, read from the source."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ["cli", "predict", "export", "engine", "checkpoints", "models", "datasets", "evaluation"]
TRAINING_STACK = ["torch", "torchvision", "timm", "mmengine", "mmcv", "mmseg", "mmpretrain"]


def build_import_graph():
    """Map each module of ``mmseg_cod`` to the names of the modules that it imports, also inside functions."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "mmseg_cod").rglob("*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in paths else node.module for name in names}
    return graph


def is_inside(module, packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize(
    ("importers", "forbidden_packages", "forbidden_libraries"),
    [
        (["io"], PACKAGES, TRAINING_STACK),
        (["evaluation.measures", "evaluation.summary", "evaluation.weighted_f"], PACKAGES[:-1], TRAINING_STACK),
        (["evaluation"], PACKAGES[:-2], []),
    ],
    ids=["io", "measures", "evaluation"],
)
def test_lower_layers_do_not_import_higher_layers(importers, forbidden_packages, forbidden_libraries):
    import_graph = build_import_graph()
    forbidden = [*(f"mmseg_cod.{name}" for name in forbidden_packages), *forbidden_libraries]
    modules = [module for module in import_graph if is_inside(module.removeprefix("mmseg_cod."), importers)]
    assert len(modules) >= len(importers)
    assert [(module, name) for module in modules for name in import_graph[module] if is_inside(name, forbidden)] == []


def test_modules_have_no_import_cycle():
    graph = build_import_graph() | {"mmseg_cod": set()}  # the root imports its public names on first access
    TopologicalSorter(graph).prepare()  # raises CycleError, which lists the cycle
