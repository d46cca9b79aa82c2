"""Describes the public interface, and says what a later one breaks.

`python -m tests.support.interface DIRECTORY` records it for a release.
"""

import ast
import inspect
import re
import sys
from pathlib import Path

from google.protobuf import text_format
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.framework import op_def_registry

import tf_embeddingbag as eb
from tf_embeddingbag._framework.library import ops

# Their definitions say so.
INTERNAL_OPS = {
    "CooSumGrad",
    "DynamicEmbeddingBagUpdate",
    "DynamicTableCommit",
    "DynamicTableCount",
    "DynamicTableEvict",
    "DynamicTableStage",
    "DynamicTableStamps",
    "DynamicTableUpdate",
    "EagerEmbeddingBag",
    "MergeSlices",
    "ResourceEmbeddingBagUpdate",
    "ResourceSharedBagUpdate",
    "ResourceSparseUpdate",
    "ResourceSparseUpdates",
    "RoutedMatmulGrad",
}
# Members that only Keras or this package calls.
_HOOKS = re.compile(
    r"_|compute_|quantized_call|\w+_own_variables|add_variable_|check_finite|companion|noting_use|as_anchor"
)


def op_definitions():
    names = [name for name, value in vars(ops).items() if inspect.isfunction(value)]
    return {name: found for name in names if (found := op_def_registry.get(name))}


def public_names(value=eb, name="eb"):
    """Of a class, it lists the members that this package defines."""
    if inspect.ismodule(value):
        own = [key for key, each in vars(value).items() if inspect.getmodule(each) is value]
        for member in getattr(value, "__all__", [key for key in own if key[0] != "_"]):
            yield from public_names(getattr(value, member), f"{name}.{member}")
        return
    yield name
    ours = [
        base for base in getattr(value, "__mro__", []) if base.__module__.startswith(eb.__name__)
    ]
    members = {member for base in ours for member in vars(base) if not _HOOKS.match(member)}
    yield from (f"{name}.{member}" for member in sorted(members))


def signature_of(name):
    """Without annotations. It is empty for what cannot be called, and None for what is absent."""
    value = eb
    for part in name.split(".")[1:]:
        if not hasattr(value, part):
            return None
        value = getattr(value, part)
    if not callable(value):
        return ""
    parameters = inspect.signature(value.__init__ if inspect.isclass(value) else value).parameters
    bare = [each.replace(annotation=each.empty) for each in parameters.values()]
    return str(inspect.Signature(bare))


def _parse(signature):
    given = ast.parse(f"def f{signature}: pass").body[0].args
    positional = [each.arg for each in given.posonlyargs + given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults + given.kw_defaults
    names = positional + [each.arg for each in given.kwonlyargs]
    named = {
        name: default and ast.unparse(default)
        for name, default in zip(names, defaults, strict=True)
    }
    return positional, named, {kind for kind in ("vararg", "kwarg") if getattr(given, kind)}


def signature_breaks(old, new):
    if new is None or (old and not new):
        return ["It is gone."]
    if not old:
        return []
    (old_order, old_named, old_rest), (order, named, rest) = _parse(old), _parse(new)
    breaks = [f"Its {kind} is gone." for kind in old_rest - rest]
    if order[: len(old_order)] != old_order:
        breaks.append("Its positional arguments changed.")
    for name in old_named | named:
        if name not in named:
            breaks.append(f"{name} is gone.")
        elif name not in old_named and named[name] is None:
            breaks.append(f"{name} is new, and has no default.")
        elif old_named.get(name) not in (None, named[name]):
            breaks.append(f"The default of {name} changed.")
    return breaks


def _choices(attribute):
    allowed = attribute.allowed_values.list
    return {*allowed.type, *allowed.s}


def op_breaks(old, new):
    if new is None:
        return ["It is gone."]
    fixed = ("input_arg", "output_arg", "is_stateful")
    breaks = [
        f"Its {field} changed." for field in fixed if getattr(old, field) != getattr(new, field)
    ]
    attributes = {attribute.name: attribute for attribute in new.attr}
    for was in old.attr:
        now = attributes.pop(was.name, None)
        if now is None or now.type != was.type:
            breaks.append(f"{was.name} is gone.")
        elif was.HasField("default_value") and now.default_value != was.default_value:
            breaks.append(f"The default of {was.name} changed.")
        elif now.has_minimum and (not was.has_minimum or now.minimum > was.minimum):
            breaks.append(f"The minimum of {was.name} rose.")
        elif _choices(now) and not (_choices(was) and _choices(was) <= _choices(now)):
            breaks.append(f"{was.name} has fewer choices.")
    required = [name for name, now in attributes.items() if not now.HasField("default_value")]
    return breaks + [f"{name} is new, and has no default." for name in required]


def record(directory):
    directory.mkdir(parents=True)
    lines = [f"{name}{signature_of(name)}\n" for name in public_names()]
    (directory / "signatures.txt").write_text("".join(lines))
    public = [op for name, op in op_definitions().items() if name not in INTERNAL_OPS]
    lines = [f"op {{ {text_format.MessageToString(op, as_one_line=True)} }}\n" for op in public]
    (directory / "ops.pbtxt").write_text("".join(lines))


def recorded_ops(directory):
    return text_format.Parse((directory / "ops.pbtxt").read_text(), op_def_pb2.OpList()).op


def recorded_signatures(directory):
    lines = [
        line.partition("(") for line in (directory / "signatures.txt").read_text().splitlines()
    ]
    return {name: bracket + rest for name, bracket, rest in lines}


if __name__ == "__main__":
    record(Path(sys.argv[1]))
