"""The examples, the benchmark's harness, and the code in the docs."""

import re

import pytest

from benchmarks import contestants, race, report, workloads
from examples import mixture_of_experts, movielens, product_key_memory
from tests.processes import ROOT


def test_the_demo_beats_its_baselines():
    data = movielens.MovieLens.load()
    assert len(data.train) + len(data.test) == 100_004
    assert data.histories.values.shape == [len(data.train)]  # Nothing held out is in a history.
    assert movielens.train_and_score(data, epochs=2)[0] < min(
        movielens.baseline_errors(data).values()
    )
    assert set(movielens.race(data)) == {"embedding_bag", "sparse_dense_matmul"}


def test_the_memory_recalls_its_facts():
    assert product_key_memory.recall(facts=400, sub_keys=32) > 0.8  # Guessing gets 0.1.


def test_the_mixture_beats_one_network():
    mixture, single = (mixture_of_experts.held_out_error(40_000, experts) for experts in (16, None))
    assert mixture < single / 2


def test_the_benchmark_reports_who_ran_and_who_is_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(contestants.HOMES, contestants.PYTORCH, contestants.Home("", "nowhere"))
    workload = workloads.Workload("small", rows=50, width=3, bags=4, length=5)
    with race.line_up(
        [contestants.OURS, contestants.PYTORCH, *contestants.STOCK_TENSORFLOW]
    ) as field:
        result = race.run(field, workload, workloads.GRADIENTS, rounds=1)
    text = report.write(tmp_path, [result], [result], [])
    assert "| PyTorch | missing |" in text
    assert re.search(r"\| sparse_dense_matmul \| [\d.]+ ", text)
    assert {path.suffix for path in tmp_path.iterdir()} == {".md", ".json", ".png"}


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLES = {
    page.name: samples
    for page in PAGES
    if (samples := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("page", SAMPLES)
def test_the_samples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for sample in SAMPLES[page]:
        exec(sample, namespace)
    assert "eb" in namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_marks_every_sample(page):
    """One that was marked `py`, or not at all, would not be run."""
    fences = re.findall(r"^ *```(.*)", page.read_text(), re.MULTILINE)
    assert not {mark.strip() for mark in fences[::2]} & {"", "py", "py3", "python3", "pycon"}
