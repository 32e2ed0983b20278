"""The shape of the source: its layers, its folders and its names."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import jaxreg

ROOT = Path(jaxreg.__file__).parent
# A module may import from its own entry, and from those on later lines.
LAYERS = """
    linear_model plot
    inference
    selection
    api minimizing optim
    sweep
    results
    inputs
    engine.traced
    engine.paths
    engine.budgets engine.stages
    engine.route
    engine.subproblem
    engine.hessian engine.derivatives
    engine.plan engine.window
    engine.objective
    solvers
    design metrics
    losses penalties
    _runtime
"""
DEPTH = {name: depth for depth, line in enumerate(LAYERS.splitlines()) for name in line.split()}
MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        file.read_text()
    )
    for file in ROOT.rglob("*.py")
}


def imported_by(tree):
    """Anywhere in it: within functions and under `TYPE_CHECKING` too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def our_imports(tree):
    names = (
        name.removeprefix("jaxreg.") for name in imported_by(tree) if name.startswith("jaxreg")
    )
    return {name if name in MODULES else name.rpartition(".")[0] or "__init__" for name in names}


def layer_of(module):
    (layer,) = (name for name in DEPTH if f"{module}.".startswith(f"{name}."))
    return layer


def test_imports_point_one_way():
    edges = [
        (module, other)
        for module, tree in MODULES.items()
        if module != "__init__"
        for other in our_imports(tree)
    ]
    assert ("sweep.driver", "engine.paths.solve") in edges
    upward = [
        (module, other)
        for module, other in edges
        if layer_of(module) != layer_of(other) and DEPTH[layer_of(other)] <= DEPTH[layer_of(module)]
    ]
    assert not upward


def test_imports_make_no_circle():
    graph = {module: our_imports(tree) for module, tree in MODULES.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)


def test_folders_are_small():
    sizes = Counter(file.parent for file in ROOT.rglob("*.py"))
    assert sizes[ROOT] <= 4
    assert max(sizes.values()) <= 16


def test_no_two_constants_share_a_name():
    names = Counter(
        name.id
        for tree in MODULES.values()
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AnnAssign)
        for name in ast.walk(node)
        if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)
    )
    assert names["ESTIMATE_SHARE"] == 1
    assert not [name for name, n in names.items() if n > 1 and re.fullmatch("[A-Z_]{2,}", name)]


@pytest.mark.parametrize("library", ["jax", "sklearn"])
def test_no_private_name_is_imported(library):
    names = {name for tree in MODULES.values() for name in imported_by(tree)}
    theirs = [name for name in names if name.startswith(f"{library}.")]
    assert theirs
    assert not [name for name in theirs if "._" in name]
