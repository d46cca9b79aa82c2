"""Random lookups, and their comparison with the reference."""

import dataclasses

import numpy as np
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support import reference
from tf_embeddingbag._inputs.pooling import COMBINERS

T = np.array([[1, 2], [3, 4], [5, 6], [7, 8]], np.float32)
DTYPES = [tf.float32, tf.float64, tf.float16, tf.bfloat16]


def seeds(*bounds):
    """As `range`, and a failure's output ends with its seed.

    A loop is a third of the cost of a test for each seed: seeding Keras, as every test does first,
    empties TensorFlow's cache of kernels.
    """
    for seed in range(*bounds):
        print("seed", seed)
        yield seed


def on_path(path, function):
    """Wraps a function so that it runs on the kernels, on stock ops, or under XLA with either."""
    if path == "portable xla":  # As on a GPU.
        return on_path("xla", on_path("portable", function))
    if path == "xla":
        return tf.function(function, jit_compile=True)
    return eb.portable()(function) if path == "portable" else function


def dense(gradient):
    """A gradient as float64, with the rows of `IndexedSlices` added up without rounding."""
    if not isinstance(gradient, tf.IndexedSlices):
        return np.asarray(gradient).astype(np.float64)
    result = np.zeros(gradient.dense_shape)
    np.add.at(result, gradient.indices.numpy(), dense(gradient.values))
    return result


def assert_close(actual, expected):
    """Allows for sums in the accumulator's type, and for one rounding to the result's."""
    rounding = {tf.float16: 2**-11, tf.bfloat16: 2**-8}.get(actual.dtype, 0)
    summing = 1e-13 if actual.dtype == tf.float64 else 1e-5
    magnitude = np.abs(expected)
    if isinstance(actual, tf.IndexedSlices):  # Repeated rows are each rounded.
        magnitude = dense(tf.IndexedSlices(abs(actual.values), actual.indices, actual.dense_shape))
    allowed = rounding * magnitude + summing * np.abs(expected).max(initial=1)
    assert dense(actual).shape == expected.shape
    np.testing.assert_array_less(np.abs(dense(actual) - expected), allowed)


@dataclasses.dataclass
class Problem:
    table: np.ndarray
    ids: np.ndarray
    splits: np.ndarray
    weights: np.ndarray | None
    upstream: np.ndarray
    options: dict
    form: str = "ragged"
    variable: bool = False

    @classmethod
    def make(cls, rng, rows, width, lengths, dtype=tf.float32, weighted=True, **options):
        splits = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
        weight_dtype = np.float64 if dtype == tf.float64 else np.float32
        weights = rng.uniform(0.25, 2, splits[-1]).astype(weight_dtype)
        options.setdefault("combiner", "sum")
        if options["combiner"] != "mean":  # A sum of weights near zero would magnify rounding.
            weights *= rng.choice([-1, 1], splits[-1]).astype(weight_dtype)
        return cls(
            table=rng.normal(size=(rows, width)).astype(dtype.as_numpy_dtype),
            ids=rng.integers(0, rows, splits[-1]),
            splits=splits,
            weights=weights if weighted else None,
            upstream=rng.normal(size=(len(lengths), width)).astype(dtype.as_numpy_dtype),
            options=options,
        )

    @classmethod
    def random(cls, seed):
        rng = np.random.default_rng(seed)

        def pick(*choices):
            return choices[rng.integers(len(choices))]

        form = pick("dense", "ragged", "sparse")
        bags, longest = pick(0, 1, 3, 17, 40), pick(0, 1, 2, 9, 70)
        lengths = np.full(bags, longest) if form == "dense" else rng.integers(0, longest + 1, bags)
        rows, width = pick(1, 5, 300, 5000), pick(0, 1, 2, 3, 16, 64, *rng.integers(4, 300, 4))
        problem = cls.make(
            rng,
            rows,
            width,
            lengths,
            dtype=pick(*DTYPES),
            weighted=pick(True, False),
            combiner=pick(*COMBINERS),
            padding_index=pick(None, None, 0, -1, rows),
            max_norm=pick(None, None, 0.9 * max(width, 1) ** 0.5),
            out_of_range=pick("error", "error", "skip"),
        )
        if problem.options["padding_index"] is not None:
            problem.ids[rng.random(len(problem.ids)) < 0.3] = problem.options["padding_index"]
        if problem.options["out_of_range"] == "skip":
            problem.ids[rng.random(len(problem.ids)) < 0.2] = pick(-7, rows + 1, 2**31 - 1)
        problem.ids = problem.ids.astype(pick(np.int32, np.int64))
        problem.form, problem.variable = form, pick(True, False)
        return problem

    def arrange(self, flat):
        """Gives a vector of ids or weights the problem's form."""
        bags, lengths = len(self.splits) - 1, np.diff(self.splits)
        if self.form == "dense":
            return tf.reshape(flat, [bags, lengths.max(initial=0)])
        if self.form == "ragged":
            return tf.RaggedTensor.from_row_splits(flat, self.splits, validate=False)
        bag_of = np.repeat(np.arange(bags), lengths)
        coordinates = np.stack([bag_of, np.arange(len(bag_of)) - self.splits[bag_of]], axis=1)
        order = np.random.default_rng(0).permutation(len(bag_of))
        values = tf.gather(flat, order)
        return tf.SparseTensor(coordinates[order], values, [bags, lengths.max(initial=0)])

    def solve(self, path="native"):
        """Returns the output, the table's gradient and, if there are weights, theirs."""
        variable = tf.Variable(self.table) if self.variable else None

        def run(table, ids, weights, upstream):
            sources = [table if variable is None else variable]
            sources += [] if weights is None else [weights]
            with tf.GradientTape() as tape:
                tape.watch(sources)
                arranged = None if weights is None else self.arrange(weights)
                output = eb.embedding_bag(self.arrange(ids), sources[0], arranged, **self.options)
            return [output, *tape.gradient(output, sources, upstream)]

        arrays = (self.table, self.ids, self.weights, self.upstream)
        return on_path(path, run)(*(None if a is None else tf.constant(a) for a in arrays))

    def expected(self):
        options = {key: value for key, value in self.options.items() if key != "out_of_range"}
        return reference.lookup(
            self.table, self.ids, self.splits, self.weights, self.upstream, **options
        )

    def check(self, path="native"):
        results = self.solve(path)
        assert results[0].dtype == results[1].dtype == self.table.dtype
        if "xla" not in path:
            assert isinstance(results[1], tf.IndexedSlices) == self.variable
        if path == "native" and self.variable:
            assert np.all(np.diff(results[1].indices) > 0)
        for actual, expected in zip(results, self.expected(), strict=False):
            assert_close(actual, expected)
