"""docs/api.md has every public name, with the signature that it has now."""

import inspect
import re

import tf_embeddingbag as eb
from tests.support.processes import ROOT

# Methods of Keras to which the layers give a meaning of their own.
REDEFINED = {"call", "quantize"}
# They serve other modules of the package.
INTERNAL = {"companion", "noting_use", "as_anchor", "constraint"}


def signature_of(value):
    """Without annotations. A property has none, and a constructor of Keras's is left to Keras."""
    function = value.__init__ if inspect.isclass(value) else value
    if isinstance(value, property) or function.__module__.startswith("keras"):
        return ""
    given = inspect.signature(function).parameters
    bare = [each.replace(annotation=each.empty) for name, each in given.items() if name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


def members_of(kind):
    foreign = [base for base in kind.__mro__ if not base.__module__.startswith(eb.__name__)]
    for name in {name for base in kind.__mro__ if base not in foreign for name in vars(base)}:
        is_new = name in REDEFINED or not any(hasattr(base, name) for base in foreign)
        member = getattr(kind, name)
        is_described = (callable(member) and name in vars(kind)) or isinstance(member, property)
        if is_new and is_described and not name.startswith("_") and name not in INTERNAL:
            yield name, member


def public_names():
    """Each one's signature. A second name for the same thing has none."""
    names, seen, modules = {}, [], [("eb", eb)]
    for path, module in modules:
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.ismodule(value):
                modules.append((f"{path}.{name}", value))
            elif value in seen:
                names[f"{path}.{name}"] = ""
            else:
                seen.append(value)
                names[f"{path}.{name}"] = signature_of(value)
                for member, own in members_of(value) if inspect.isclass(value) else ():
                    names[f"{name}.{member}"] = signature_of(own)
    return names


def test_the_page_matches_the_package():
    page = (ROOT / "docs/api.md").read_text()
    first_cells = "".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE))
    listed = re.findall(r"`([\w.]+)(\(.*?\))?`", first_cells)
    assert {
        re.sub(r"^de\.", "eb.compat.tfra.", name): own for name, own in listed
    } == public_names()
