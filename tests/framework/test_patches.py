"""For each patch, patches.txt names a test that passes with it, and fails without it.

So that test fails once the framework stops calling what is patched, and this one once the framework
no longer has the fault.
"""

from pathlib import Path

import pytest

from tests.support.processes import run_python
from tf_embeddingbag._framework import patching

pytestmark = [pytest.mark.one_version, pytest.mark.picks_devices]

PATCHES = {
    f"{owner.__name__.rpartition('.')[2]}.{name}": ((owner, name), original)
    for (owner, name), original in patching.ORIGINALS.items()
}
_LINES = [line.strip() for line in Path(__file__).with_name("patches.txt").read_text().splitlines()]
TESTS = dict(zip(_LINES[::2], _LINES[1::2], strict=True))
# The Keras that these tests run on has no need of it.
FOR_KERAS_3_12 = {"SavedModelExportArchive.write_out"}


def test_each_patch_has_a_test_of_its_own():
    assert set(TESTS) == set(PATCHES) - FOR_KERAS_3_12
    assert len(set(TESTS.values())) == len(TESTS)


def test_each_of_those_fails_without_its_patch():
    tests = [f"tests/{test}" for test in TESTS.values()]
    result = run_python(
        "-m", "pytest", "-q", "-p", "tests.framework.unpatched", *tests, CUDA_VISIBLE_DEVICES=""
    )
    assert f"{len(tests)} xfailed" in result.stdout
