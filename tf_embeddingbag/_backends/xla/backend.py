"""Stock ops that XLA can compile, and on a CPU calls of our kernels."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from tf_embeddingbag._backends.backend import Backend
from tf_embeddingbag._backends.requests import Parts, Request, Sums, Update, grouped
from tf_embeddingbag._backends.uses import Use, uses_to_fuse
from tf_embeddingbag._backends.xla import gradients, kernels
from tf_embeddingbag._framework import autodiff, xla_calls
from tf_embeddingbag._framework.xla_graphs import have_fixed_shapes, mark_as_changed_by_row
from tf_embeddingbag._inputs.bags import Bags
from tf_embeddingbag._inputs.checks import Check, first_culprit, gated
from tf_embeddingbag._inputs.pooling import Pooling
from tf_embeddingbag._inputs.tensors import Matrix, shape_of

# Slices are the gradient of a lookup with one id in each bag. Row -1 stands for none.
_SLICES = Pooling(padding_index=-1)


class Xla(Backend):
    _gather_trained = staticmethod(gradients.gather_trained)

    def sum_axes(self, x: Parts, axes: list[int], keepdims: bool = False) -> Sums:
        if set(range(x.indices.shape[1])) - set(axes):
            # XLA has shapes of bounded size, but they can abort the process.
            raise ValueError(
                "XLA cannot compile a sparse result, whose size depends on the data. Sum every "
                "sparse axis, use CooTensor.to_dense, or do this outside the function with "
                "jit_compile=True."
            )
        return super().sum_axes(x, axes, keepdims)


class XlaOnCpu(Xla):
    def pool(self, request: Request) -> tf.Tensor:
        return _in_one_call([request])[0] if _suits_kernel(request) else super().pool(request)

    def pool_all(self, requests: Sequence[Request]) -> dict[str, tf.Tensor]:
        joint = list(filter(_suits_kernel, requests))
        pooled = {each.label: own for each, own in zip(joint, _in_one_call(joint), strict=True)}
        return pooled | super().pool_all([each for each in requests if each.label not in pooled])

    @staticmethod
    def merge(gradient: tf.IndexedSlices, rows: tf.Tensor) -> tf.IndexedSlices:
        gradient = _checked(gradient, rows)
        if not _suit_kernel(gradient):
            return Xla.merge(gradient, rows)
        sizes, bags = (
            [rows, *xla_calls.sizes_of(gradient.values)[1:]],
            Bags(gradient.indices[:, None]),
        )
        values, ids = kernels.gradient(sizes, bags, _SLICES, gradient.values, sparse=True)
        return tf.IndexedSlices(values, ids, gradient.dense_shape)

    def after_lookups(self, table: Matrix, gradient: tf.IndexedSlices) -> tf.IndexedSlices:
        if not (_suit_kernel(gradient) and (readers := _readers_of(table))):
            return gradient
        ids = xla_calls.once_there(gradient.indices, readers)
        return tf.IndexedSlices(gradient.values, ids, gradient.dense_shape)

    def update(self, distinct: Sequence[Update]) -> None:
        joint = []
        for update in distinct:
            table, step, gradient = update
            for variable in (table, *step.slots):
                mark_as_changed_by_row(variable)
            if not (uses := uses_to_fuse(gradient, table.handle)):
                gradient = _checked(gradient, shape_of(table)[0])
                if table.dtype.size < 4 or not (
                    table.shape.is_fully_defined() and _suit_kernel(gradient)
                ):
                    super().update([Update(table, step, self.after_lookups(table, gradient))])
                    continue
                bags = Bags(gradient.indices[:, None])
                uses = (Use(table.handle, bags, _SLICES, gradient.values),)
            joint.append((update, uses))
        for group in grouped(joint, lambda pair: (pair[0].table.dtype, pair[0].step.kind())):
            updates, shares = zip(*group, strict=True)
            kernels.update(
                updates, shares, [r for each in updates for r in _readers_of(each.table)]
            )

    def update_by_formula(self, update: Update) -> None:
        table, step, gradient = update
        for variable in (table, *step.slots):
            mark_as_changed_by_row(variable)
        gradient = self.after_lookups(table, _checked(gradient, shape_of(table)[0]))
        super().update_by_formula(Update(table, step, gradient))


def _readers_of(table: tf.Variable) -> list[tf.Tensor]:
    """Those that are in use. Waiting for another would have XLA compute it."""
    graph = tf.compat.v1.get_default_graph()
    return [
        each for each in gradients.readers_of(table) if each.graph is graph and each.consumers()
    ]


def _suits_kernel(request: Request) -> bool:
    rows, bags, _, _, layout = request
    if layout or not rows.shape.is_fully_defined() or rows.shape.rank < 2:
        return False
    if any(map(autodiff.has_tangent, (getattr(rows, "handle", rows), bags.weights))):
        return False
    has_ranks = bags.weights is None or bags.weights.shape.rank is not None
    return has_ranks and have_fixed_shapes(bags.ids, bags.row_splits)


def _suit_kernel(slices: tf.IndexedSlices) -> bool:
    return slices.values.shape.rank is not None and have_fixed_shapes(slices.indices)


def _in_one_call(requests: Sequence[Request]) -> list[tf.Tensor]:
    if not requests:
        return []
    requests = [each._replace(bags=_after_checks(each.bags)) for each in requests]
    read = [each._replace(rows=tf.convert_to_tensor(each.rows)) for each in requests]
    return list(map(gradients.with_gradient, requests, kernels.pool(read)))


def _after_checks(bags: Bags) -> Bags:
    return dataclasses.replace(bags, ids=gated(bags.ids, bags.checks), checks=())


def _checked(gradient: tf.IndexedSlices, rows: tf.Tensor) -> tf.IndexedSlices:
    ids = tf.cast(tf.ensure_shape(gradient.indices, [None]), tf.int64)
    bad = (ids < -1) | (ids >= rows)
    text = "The gradient has an index outside the table's rows. Its position, the index, the rows:"
    check = Check(~tf.reduce_any(bad), [text, *first_culprit(bad, ids), rows])
    return tf.IndexedSlices(gradient.values, gated(ids, [check]), gradient.dense_shape)
