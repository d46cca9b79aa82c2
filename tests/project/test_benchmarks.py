"""The benchmark's races at a small size: the contestants agree, and are reported."""

import dataclasses
import re

import numpy as np
import pytest

from benchmarks import (
    contestants,
    coo,
    deltas,
    exports,
    many,
    race,
    report,
    retrieval,
    routed,
    serving,
    workloads,
)
from benchmarks.contestants import tensorflow_clicks
from benchmarks.workloads import BACKWARD, FORWARD, GRADIENTS

pytestmark = [pytest.mark.picks_devices, pytest.mark.one_version]


@pytest.fixture(scope="module")
def run():
    """All races share their processes, in which PyTorch is not installed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(contestants.HOMES, contestants.PYTORCH, contestants.Home("", "nowhere"))
        with race.line_up([contestants.OURS, contestants.PYTORCH, *contestants.STOCK]) as everyone:

            def run(workload, job, *peers):
                field = {name: everyone[name] for name in (contestants.OURS, *peers)}
                return race.run(field, workload, job, rounds=1)

            yield run


def test_who_ran_and_who_is_missing(run, tmp_path):
    workload = workloads.Workload("small", rows=50, width=3, bags=4, length=5)
    result = run(workload, GRADIENTS, contestants.PYTORCH, *contestants.STOCK_TENSORFLOW)
    text = report.write(tmp_path, [result], [result], [])
    assert "| PyTorch | missing |" in text
    assert re.search(r"\| sparse_dense_matmul \| [\d.]+ ", text)
    assert {path.suffix for path in tmp_path.iterdir()} == {".md", ".json", ".png"}


def test_many_tables(run):
    stock = [contestants.LOOKUP_SPARSE, contestants.SEGMENT_SUM]
    tables = run(workloads.ManyWorkload("small", (50, 40), (1, 5), 3, 4, True), FORWARD, *stock)
    assert all(f"| {name} | " in many.describe([tables])[-1] for name in stock)


def test_a_whole_model_learns_alike_however_it_is_written():
    plain = workloads.ClicksWorkload("small", (3, 9, 50), width=4, batch=8, length=5, batches=2)
    arrays, predictions = plain.make_arrays(), []
    for options in ({}, {"separate": True}, {"dynamic": True}, {"xla": True}):
        workload = dataclasses.replace(plain, **options)
        runner = tensorflow_clicks.prepare(contestants.OURS, workload, workloads.FIT_STEP, arrays)
        predictions += runner.to_numpy(runner.call())
    np.testing.assert_allclose(predictions[1:], predictions[:1] * 3, atol=1e-5)


def test_requests_and_deltas():
    small = workloads.ClicksWorkload("small", (3, 9), width=4, batch=8, length=5, batches=1)
    assert re.search(r"onnxruntime \| [\d.]+ ", exports.run(1, small))
    assert re.search(r"\| dynamic \| 9 \| [\d.]+ ", deltas.run(1, [9]))


def test_a_quantized_table_and_one_bag(run):
    packed = run(workloads.QuantizedWorkload("small", 4, 50, 64, 4, 5), FORWARD)
    one_bag = run(workloads.Workload("small", 50, 3, 1, 5), FORWARD, contestants.GATHER)
    text = "\n".join(serving.describe([packed, one_bag]))
    assert "| 6.40× |" in text
    assert re.search(r"\| gather and sum \| [\d.,]+ ", text)


def test_sparse_sums(run):
    result = run(workloads.CooWorkload(50, (0, 2, 3), False), BACKWARD, *contestants.STOCK_SUMS)
    assert re.search(r"\| backward \| [\d.,]+ \[[\d.,]+\] \|", coo.describe([result])[1])


def test_routed_matmul(run):
    stock = contestants.STOCK_ROUTED
    result = run(workloads.RoutedWorkload("small", 9, 4, 3, 2), GRADIENTS, *stock)
    assert all(
        f"| {name} | " in routed.describe([result])[1] for name in (contestants.OURS, *stock)
    )


def test_retrieval(run):
    races = [
        run(
            workloads.SearchWorkload("small", 50, 4, 3, 5, bits=8), FORWARD, contestants.STOCK_SCAN
        ),
        run(workloads.SoftmaxWorkload("small", 50, 4, 3), GRADIENTS, contestants.STOCK_SCAN),
    ]
    assert len(re.findall(r"\| stock TensorFlow \| [\d.]+ ", retrieval.describe(races)[1])) == 2
