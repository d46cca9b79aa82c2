"""A pytest plugin that runs each patch's test without that patch, and expects it to fail."""

import contextlib

import pytest

from tests.framework.test_patches import PATCHES, TESTS


@contextlib.contextmanager
def undone(patch):
    (owner, name), original = PATCHES[patch]
    with pytest.MonkeyPatch.context() as monkeypatch:
        if name == "__new__":  # Python cannot take one back.
            monkeypatch.setattr(owner, name, lambda kind, *_, **__: object.__new__(kind))
        elif original is None:
            monkeypatch.delattr(owner, name)
        else:
            monkeypatch.setattr(owner, name, original)
        yield


@pytest.fixture(autouse=True)
def _without_its_patch(request):
    (patch,) = (patch for patch, test in TESTS.items() if request.node.nodeid == f"tests/{test}")
    request.applymarker(pytest.mark.xfail(strict=True, reason=f"{patch} is no longer needed."))
    with undone(patch):
        yield
