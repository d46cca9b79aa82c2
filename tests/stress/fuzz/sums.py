"""The ops on segments, the sparse sum and the routed matmul."""

import math

import numpy as np

from tests.stress.fuzz import bags
from tests.stress.fuzz.cases import (
    FLOATS,
    INTEGERS,
    accumulator,
    close,
    equal,
    flip,
    judges,
    numbers,
    pick,
    size,
    wide,
    within,
)


def _segments(rng):
    count = 1 + size(rng)
    ids = rng.integers(0, count, size(rng, 50)).astype(pick(rng, INTEGERS))
    return {
        "segment_ids": np.sort(ids) if flip(rng) else ids,
        "num_segments": np.array(pick(rng, [-1, count])),
    }


def _as_bags(segment_ids, num_segments):
    assert (segment_ids.ndim, np.ndim(num_segments)) == (1, 0)
    count = int(segment_ids.max(initial=-1)) + 1 if num_segments == -1 else num_segments
    assert count >= 0
    assert within(segment_ids, count)
    splits = np.cumsum([0, *np.bincount(segment_ids, minlength=count)])
    return splits, np.argsort(segment_ids, kind="stable")


@judges("SegmentsToBags", _segments)
def _segments_to_bags(results, **arguments):
    for found, expected in zip(results, _as_bags(**arguments), strict=True):
        equal(found, expected)


def _generate_combine(rng):
    segments, data = _segments(rng), bags.make_table(rng, pick(rng, FLOATS))
    count = len(segments["segment_ids"])
    return segments | {
        "data": data,
        "indices": rng.integers(0, len(data), count).astype(pick(rng, INTEGERS)),
        "weights": numbers(rng, count, accumulator(data.dtype)),
        "combiner": pick(rng, bags.COMBINERS),
        "weighted": flip(rng),
    }


@judges("SparseSegmentCombine", _generate_combine)
def _combine(results, data, indices, segment_ids, weights, num_segments, **attributes):
    splits, order = _as_bags(segment_ids, num_segments)
    assert indices.shape == segment_ids.shape
    if attributes["weighted"]:
        assert weights.shape == indices.shape
        weights = weights[order]
    bags.Lookup(data, indices[order], splits, weights, ragged=True, **attributes).judge_output(
        *results
    )


def _sparse(rng, least_rank=1):
    shape = rng.integers(1, 6, rng.integers(least_rank, 4))
    indices = rng.integers(0, shape, [size(rng, 50), len(shape)])
    return {
        "indices": np.unique(indices, axis=0) if indices.size and flip(rng) else indices,
        "dense_shape": shape,
    }


@judges("SparseToBags", _sparse)
def _sparse_to_bags(results, indices, dense_shape):
    assert (dense_shape.ndim, indices.shape[1:]) == (1, dense_shape.shape)
    assert dense_shape.min() >= 0
    assert within(indices, dense_shape)
    outer = dense_shape[:-1].tolist()
    strides = np.array(
        [math.prod(outer[axis + 1 :]) % 2**63 for axis in range(len(outer))], np.int64
    )
    bag_of = indices[:, :-1] @ strides
    equal(results.row_splits, _as_bags(bag_of, math.prod(outer))[0])
    equal(results.order, np.lexsort([indices[:, -1], bag_of]))


@judges("SortedRowSplits", lambda rng: {"indices": np.sort(_sparse(rng)["indices"], axis=0)})
def _sorted_row_splits(row_splits, indices):
    assert indices.ndim == 2
    splits, order = _as_bags(indices[:, 0], -1)
    equal(order, np.arange(len(indices)))
    equal(row_splits, splits)


def _generate_reorder(rng):
    count = size(rng, 20)
    return {
        "values": rng.integers(-99, 99, count).astype(pick(rng, [*INTEGERS, *FLOATS[:2]])),
        "order": rng.permutation(count) if rng.integers(4) else np.arange(count),
    }


@judges("ReorderEntries", _generate_reorder)
def _reorder(reordered, values, order):
    assert (values.ndim, values.shape) == (1, order.shape)
    assert within(order, len(values))
    equal(reordered, values[order])


def _some_axes(rng, begin, end):
    return [int(axis) for axis in rng.permutation(range(begin, end)) if flip(rng)]


def _generate_sum(rng):
    indices, shape = _sparse(rng, least_rank=0).values()
    stride = pick(rng, [1, 1, 2**60])
    dense = [size(rng, 5) for _ in range(rng.integers(3))]
    return {
        "indices": indices * stride,
        "values": numbers(rng, [len(indices), *dense], pick(rng, FLOATS)),
        "dense_shape": np.array([*shape * stride, *dense], np.int64),
        "axes": _some_axes(rng, 0, len(shape) + len(dense)),
        "keepdims": flip(rng),
    }


@judges("CooSum", _generate_sum)
def _sum(results, indices, values, dense_shape, axes, keepdims):
    entries, rank = indices.shape
    assert (len(values), values.shape[1:]) == (entries, tuple(dense_shape[rank:]))
    assert len(dense_shape) >= rank
    assert np.all(dense_shape >= 0)
    assert within(indices, dense_shape[:rank])
    assert len({axis for axis in axes if 0 <= axis < len(dense_shape)}) == len(axes)
    kept = [axis for axis in range(rank) if axis not in axes]
    keys = [tuple(row) for row in indices[:, kept].tolist()]
    groups = sorted(set(keys)) if kept else [()]
    equal(results.group_of, [groups.index(key) for key in keys])
    coordinates = np.zeros([len(groups), rank], np.int64)
    coordinates[:, kept] = np.array(groups, np.int64).reshape(len(groups), len(kept))
    equal(results.output_indices, coordinates if keepdims else coordinates[:, kept])
    dense = tuple(axis - rank + 1 for axis in axes if axis >= rank)
    folded = wide(values).sum(dense, keepdims=keepdims)
    sums = np.zeros([len(groups), *folded.shape[1:]])
    np.add.at(sums, results.group_of, folded)
    close(results.output_values, sums)


def _generate_sum_gradient(rng):
    shape, groups = [size(rng, 10) for _ in range(rng.integers(1, 4))], 1 + size(rng)
    summed = _some_axes(rng, 1, len(shape))
    sums = np.zeros([groups, *shape[1:]]).sum(tuple(summed), keepdims=flip(rng))
    return {
        "grad": numbers(rng, sums.shape, pick(rng, FLOATS)),
        "group_of": rng.integers(0, groups, shape[0], np.int32),
        "values_shape": np.array(shape),
        "summed": summed,
    }


@judges("CooSumGrad", _generate_sum_gradient)
def _sum_gradient(found, grad, group_of, values_shape, summed):
    assert values_shape.ndim == 1
    shape = tuple(values_shape.tolist())
    assert (found.shape, group_of.shape) == (shape, shape[:1])
    assert len({axis for axis in summed if 1 <= axis < len(shape)}) == len(summed)
    if grad.ndim < len(shape):
        grad = np.expand_dims(grad, summed)
    assert grad.shape[1:] == tuple(1 if i in summed else n for i, n in enumerate(shape))[1:]
    if found.size:
        assert within(group_of, len(grad))
        equal(found, np.broadcast_to(grad[group_of], shape))


def _routed(rng):
    dtype, count, inputs, outputs = pick(rng, FLOATS), 1 + size(rng), size(rng, 20), size(rng, 40)
    batch = [size(rng) for _ in range(rng.integers(3))]
    return {
        "x": numbers(rng, [*batch, inputs], dtype),
        "weights": numbers(rng, [count, inputs, outputs], dtype),
        "routes": np.asarray(rng.integers(0, count, batch), pick(rng, INTEGERS)),
    }


def _check_routed(x, weights, routes):
    assert weights.ndim == 3
    assert x.shape == (*routes.shape, weights.shape[1])
    assert within(routes, len(weights))


def _generate_matmul(rng):
    given = _routed(rng)
    bias = numbers(rng, given["weights"].shape[::2], given["x"].dtype)
    return given | {"bias": bias, "biased": flip(rng)}


@judges("RoutedMatmul", _generate_matmul)
def _matmul(output, x, weights, routes, bias, biased):
    _check_routed(x, weights, routes)
    expected = np.einsum("...i,...io->...o", wide(x), wide(weights)[routes])
    if biased:
        assert bias.shape == weights.shape[::2]
        expected += wide(bias)[routes]
    close(output, expected)


def _generate_matmul_gradient(rng):
    given = _routed(rng)
    grad = numbers(rng, [*given["routes"].shape, given["weights"].shape[2]], given["x"].dtype)
    wanted = {f"wants_{name}_grad": bool(rng.integers(5)) for name in ("x", "weights", "bias")}
    return given | wanted | {"grad": grad}


@judges("RoutedMatmulGrad", _generate_matmul_gradient)
def _matmul_gradient(results, x, weights, routes, grad, **wanted):
    _check_routed(x, weights, routes)
    assert grad.shape == (*routes.shape, weights.shape[2])
    expected = {
        "x_grad": np.einsum("...o,...io->...i", wide(grad), wide(weights)[routes]),
        "weights_grad": np.zeros(weights.shape),
        "bias_grad": np.zeros(weights.shape[::2]),
    }
    np.add.at(expected["weights_grad"], routes, wide(x)[..., None] * wide(grad)[..., None, :])
    np.add.at(expected["bias_grad"], routes, wide(grad))
    for name, found in results._asdict().items():
        close(found, expected[name] if wanted[f"wants_{name}"] else np.zeros(0))
