"""The examples, and the code in the docs."""

import re
import warnings

import numpy as np
import pytest

from examples import mixture_of_experts, movielens, product_key_memory, retrieval
from tests.support.processes import ROOT, run_python


@pytest.mark.one_version
def test_the_demo_beats_its_baselines():
    data = movielens.MovieLens.load()
    assert len(data.train) + len(data.test) == 100_004
    assert data.histories.values.shape == [len(data.train)]  # Nothing held out is in a history.
    assert movielens.train_and_score(data, epochs=2)[0] < min(
        movielens.baseline_errors(data).values()
    )
    assert set(movielens.race(data, ratings=64)) == {"embedding_bag", "sparse_dense_matmul"}


@pytest.mark.one_version
def test_retrieval_beats_the_most_popular_films():
    data = retrieval.load(None, None, validate=False)
    assert len(data.train.values) + len(data.test.values) == 100_004
    batch = next(iter(data.training_batches(64)))
    assert not any(
        batch["history"].values
        == np.repeat(batch["targets"].values, batch["history"].row_lengths())
    )
    trainer, _ = retrieval.train(data, retrieval.Settings(epochs=10, width=32, sampled=256))
    assert all(np.greater(retrieval.score(data, trainer), retrieval.score_popularity(data)))


@pytest.mark.parametrize(
    "text",
    [
        "1 10 11\n2 12\n3\n",
        "\ufeff1\t10\t11\r\n\r\n2\t12\t\r\n",
        'Check-ins of 2011\nuser;item\n1;10\n"1";"11"\n2;12\n;\n2;12',
    ],
)
def test_files_of_histories_as_they_are_saved(text, tmp_path):
    (path := tmp_path / "train.txt").write_bytes(text.encode())
    assert retrieval.read(str(path)) == {"1": {"10", "11"}, "2": {"12"}}
    path.write_text("1 034X\n2 5\n")
    assert retrieval.read(str(path)) == {"1": {"034X"}, "2": {"5"}}
    path.write_text("1|10|11\n")
    with pytest.raises(ValueError, match="no line of the form"):
        retrieval.read(str(path))


def test_the_memory_recalls_its_facts():
    assert product_key_memory.recall(facts=400, sub_keys=32) > 0.8  # Guessing gets 0.1.


def test_the_mixture_beats_one_network():
    mixture, single = (mixture_of_experts.held_out_error(40_000, experts) for experts in (16, None))
    assert mixture < single / 2


@pytest.mark.one_version
def test_the_server_of_the_stream_keeps_up():
    output = run_python("-m", "examples.streaming", "--deltas=2").stdout
    before, after, gap = output.replace("%", "").split()[-3:]
    assert int(after) > max(int(before), 70)
    assert float(gap) < 1e-5


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLES = {
    page.name: samples
    for page in PAGES
    if (samples := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("page", sorted(set(SAMPLES) - {"recipes.md"}))
@pytest.mark.every_version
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


_IMPORTS, *_RECIPES = SAMPLES["recipes.md"]


@pytest.mark.parametrize("recipe", _RECIPES, ids=["port", "clicks", "sequence", "text", "stream"])
@pytest.mark.one_version
def test_a_recipe_runs_alone_with_no_warning_and_no_private_name(recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", DeprecationWarning)  # As Python does outside __main__.
        exec(_IMPORTS + recipe, {})
    assert [str(each.message) for each in caught] == []
    assert not re.search(r"\._\w", recipe)


def test_every_page_is_listed_and_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            assert not anchor or anchor in anchors(target), (
                page,
                path,
                anchor,
            )
    index = (ROOT / "docs/README.md").read_text()
    assert [page.name for page in PAGES if f"({page.name})" not in index] == ["README.md"] * 2
