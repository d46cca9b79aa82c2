"""The C++ keeps to kernels/folders.bzl, also where this machine does not build it."""

import re

from tests.support.interface import op_definitions
from tests.support.processes import ROOT
from tools.sources import FOLDERS, KERNELS

# By the start of an included path.
LIBRARIES = {
    "absl/": "@tensorflow//:framework",
    "tensorflow/": "@tensorflow//:framework",
    "xla/": "@tensorflow//:framework",
    "hwy/": "@highway",
    "ops/": "//ops:headers",
    "cub/": "@cuda//:headers",
    "cuda_": "@cuda//:headers",
}
FILES = [file for file in KERNELS.rglob("*") if file.suffix in (".h", ".cc", ".cu")]


def usable_from(folder):
    return {folder}.union(*map(usable_from, FOLDERS.get(folder, ())))


def test_every_folder_is_listed():
    assert {str(file.parent.relative_to(KERNELS)) for file in FILES} == set(FOLDERS)


def test_no_folder_includes_one_above_it():
    upward = []
    for file in FILES:
        for path in re.findall(r'#include ["<](.*)[">]', file.read_text()):
            needs = [name for start, name in LIBRARIES.items() if path.startswith(start)]
            needs += re.findall(r"^kernels/(.*)/", path)
            if not set(needs) <= usable_from(str(file.parent.relative_to(KERNELS))):
                upward.append((file.name, path))
    assert upward == []


def test_only_the_op_kernels_use_tensorflow():
    users = {folder for folder in FOLDERS if "@tensorflow//:framework" in usable_from(folder)}
    assert users == {folder for folder in FOLDERS if folder.startswith("tensorflow/")}


def test_the_names_of_positions_are_those_of_the_definitions():
    text, definitions = (ROOT / "ops/positions.h").read_text(), op_definitions()
    structs = re.findall(r"^struct (\w+) {(.*?)^};", text, re.MULTILINE | re.DOTALL)
    assert len(structs) == text.count("struct ") > 0
    for op, body in structs:
        lists = (definitions[op].input_arg, definitions[op].output_arg)
        expected = [[f"k{each.name.title().replace('_', '')}" for each in own] for own in lists]
        found = [re.findall(r"\w+", own) for own in re.findall(r"{(.*?)}", body, re.DOTALL)]
        assert found == list(filter(None, expected))
