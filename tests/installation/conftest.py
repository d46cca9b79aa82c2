import shutil
import sys

import pytest

from tests.installation.environments import copy_checkout, run, uv


@pytest.fixture
def scratch(tmp_path):
    """pytest would keep it, and an environment with TensorFlow takes gigabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="session")
def sdist(tmp_path_factory):
    checkout = copy_checkout(tmp_path_factory.mktemp("checkout"))
    run(uv(), "build", "--sdist", "--python", sys.executable, cwd=checkout)
    (path,) = checkout.glob("dist/*.tar.gz")
    return path
