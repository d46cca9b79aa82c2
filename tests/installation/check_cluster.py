"""In the matrix's selection, this stands in for the long test of parameter servers."""

import re

import pytest

from tests.support.processes import run_python

pytestmark = pytest.mark.every_version


def test_the_cluster_example_learns():
    output = run_python("-m", "examples.cluster", "--workers=1", "--steps=10").stdout
    losses = dict(re.findall(r"step (\d+): loss (\S+)", output))
    assert float(losses["30"]) < float(losses["10"])
