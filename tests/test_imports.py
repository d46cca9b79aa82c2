"""The package's dependencies point one way."""

import ast
from pathlib import Path

import tf_embeddingbag as eb

PACKAGE = Path(eb.__file__).parent
# A part may import those before it. "" is the modules at the top of the package.
ORDER = ["", "dynamic", "optimizers", "layers", "_hooks", "compat"]
# They sit on top of everything.
FRONT_DOORS = {"__init__.py", "_export.py"}


def imports():
    """Yields each file's path within the package, and each dotted name that it imports."""
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((file.relative_to(PACKAGE), prefix + each.name) for each in node.names)


def test_no_part_imports_one_above_it():
    def level(part):
        return ORDER.index(part) if part in ORDER else 0

    upward = [
        (str(file), name)
        for file, name in imports()
        if name.startswith("tf_embeddingbag.")
        and level(name.split(".")[1]) > level(file.parts[0])
        and str(file) not in FRONT_DOORS
    ]
    assert upward == []


def test_one_module_imports_what_is_private():
    private = ("tensorflow.python", "keras.src")
    files = {str(file) for file, name in imports() if name.startswith(private)}
    assert files == {"_private_api.py"}
