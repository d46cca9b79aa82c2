"""The package's imports point one way, and the frameworks' private names stay in `_framework`."""

import ast
from pathlib import Path

import keras
import tensorflow as tf
from importlinter.cli import lint_imports

import tf_embeddingbag as eb
from tests.support.processes import ROOT

PACKAGE = Path(eb.__file__).parent
TREES = {file.relative_to(PACKAGE): ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py")}


def nodes(kind, outside=None):
    for file, tree in TREES.items():
        if file.parts[0] != outside:
            yield from ((str(file), node) for node in ast.walk(tree) if isinstance(node, kind))


def test_no_part_imports_one_above_it():
    """pyproject.toml has the contracts."""
    assert lint_imports(str(ROOT / "pyproject.toml"), no_cache=True) == 0


def test_only_one_part_imports_what_is_private():
    private = ("tensorflow.python", "tensorflow.core", "keras.src")
    found = [
        (file, each.name)
        for file, node in nodes((ast.Import, ast.ImportFrom), outside="_framework")
        for each in node.names
        if f"{getattr(node, 'module', None) or each.name}".startswith(private)
    ]
    assert found == []


def names_in_the_frameworks():
    """Those of all that the package subclasses or is given."""
    layer, weight = keras.layers.Dense(1), keras.Variable([1.0])
    model = keras.Sequential([keras.Input([1]), layer])
    optimizers = [keras.optimizers.get(name) for name in ("sgd", "adagrad", "adam", "ftrl")]
    optimizers.append(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()))
    for optimizer in optimizers:
        optimizer.build([weight])
    others = [tf.compat.v1.train.AdamOptimizer(), tf.saved_model.experimental.TrackableResource()]
    return {
        name
        for each in (layer, model, weight, weight.value, *optimizers, *others)
        for name in dir(each)
    }


def test_only_one_part_uses_or_overrides_private_members():
    theirs = {name for name in names_in_the_frameworks() if name[0] == "_" and name[-2:] != "__"}
    used = {(file, node.attr) for file, node in nodes(ast.Attribute, outside="_framework")}
    for file, node in nodes(ast.ClassDef, outside="_framework"):
        used |= {(file, each.name) for each in node.body if isinstance(each, ast.FunctionDef)}
    used |= {(file, node.value) for file, node in nodes(ast.Constant, outside="_framework")}
    assert {(file, name) for file, name in used if name in theirs | {"__internal__"}} == set()


def test_nothing_inspects_the_call_stack_or_changes_a_class():
    banned = {"currentframe", "_getframe", "f_back", "extract_stack", "__class__"}
    found = [(file, node.attr) for file, node in nodes(ast.Attribute) if node.attr in banned]
    assert found == []
    assert "inspect.stack" not in {ast.unparse(node) for _, node in nodes(ast.Attribute)}
