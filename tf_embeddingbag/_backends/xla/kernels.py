"""The calls that kernels/tensorflow/xla/handlers.cc answers. It describes their arguments."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends.requests import Request, Update
from tf_embeddingbag._backends.uses import Use
from tf_embeddingbag._framework.xla_calls import Result, call, shape_carrier, sizes_of
from tf_embeddingbag._inputs.bags import Bags
from tf_embeddingbag._inputs.pooling import Pooling


def _operands(matrix: tf.Tensor, bags: Bags) -> list[tf.Tensor]:
    optional = (tf.zeros([0]) if each is None else each for each in (bags.row_splits, bags.weights))
    return [matrix, bags.ids, *optional]


def _options(bags: Bags, pooling: Pooling, label: str = "", table: int = 0) -> list[Any]:
    forms = bags.row_splits is not None, bags.weights is not None
    skips = pooling.out_of_range == "skip"
    return [label, pooling.combiner, *forms, pooling.padding_index, skips, pooling.max_norm, table]


def pool(requests: Sequence[Request]) -> list[tf.Tensor]:
    """Their rows are tensors. The results have no gradient."""
    operands, options, results = [], [], []
    for rows, bags, pooling, label, _ in requests:
        operands += _operands(rows, bags)
        options.append(_options(bags, pooling, label))
        is_dense = bags.row_splits is None
        outer = sizes_of(bags.ids)[:-1] if is_dense else [sizes_of(bags.row_splits)[0] - 1]
        results.append(Result(rows.dtype, [*outer, *rows.shape[1:]]))
    return call("pool", operands, options, results)


def gradient(
    sizes: Sequence[Any], bags: Bags, pooling: Pooling, upstream: tf.Tensor, sparse: bool
) -> list[tf.Tensor]:
    """Of a table of these sizes: dense, or values and their rows."""
    results = [Result(upstream.dtype, list(sizes))]
    if sparse:
        most = tf.minimum(tf.size(bags.ids, tf.int64), tf.cast(sizes[0], tf.int64))
        count = most if (known := tf.get_static_value(most)) is None else int(known)
        results = [Result(upstream.dtype, [count, *sizes[1:]]), Result(tf.int64, [count])]
    operands = [*_operands(upstream, bags), shape_carrier(sizes)]
    return call("gradient", operands, [_options(bags, pooling)], results)


def update(
    updates: Sequence[Update], uses: Sequence[Sequence[Use]], after: Sequence[tf.Tensor]
) -> None:
    """Of tables with one type and one decay, in place. `after` are only waited for."""
    operands, options, step = [], [], updates[0].step
    for table, own in enumerate(uses):
        for use in own:
            operands += _operands(use.upstream, use.bags)
            options.append(_options(use.bags, use.pooling, table=table))
    options.append([step.rule, len(step.slots)])
    operands += [step.learning_rate, step.earlier_steps, step.weight_decay, step.settings]
    variables = [each for own in updates for each in (own.table, *own.step.slots)]
    places = list(range(len(operands), len(operands) + len(variables)))
    operands += [*map(tf.convert_to_tensor, variables), *after]
    for variable, value in zip(variables, call("update", operands, options, places), strict=True):
        variable.assign(value, read_value=False)
