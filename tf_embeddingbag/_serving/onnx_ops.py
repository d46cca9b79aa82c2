"""The ops that tf2onnx would convert wrongly, or wastefully. Only an ONNX export imports this."""

from typing import Any

import numpy as np
import onnx
from tf2onnx.onnx_opset import controlflow, math, reduction


def _floor_mod(graph: Any, node: Any, *_: Any) -> None:
    """Its own gives a negative integer a negative remainder."""
    if _dtype_of(graph, node).kind in "iu":
        node.type = "Mod"
        node.attr.clear()
    else:
        math.FloorMod.version_7(graph, node)


def _select(graph: Any, node: Any, *_: Any) -> None:
    """Its own multiplies, which lets through a NaN that was not selected."""
    if _dtype_of(graph, node).name in ("float16", "float32", "float64", "int32", "int64"):
        node.type = "Where"
    else:
        controlflow.Select.version_9(graph, node)


def _reduce_segments(graph: Any, node: Any, *_: Any) -> None:
    """Its own pads every segment to the longest. Here negative ids go to one more, which is cut."""
    (data, ids, count), dtype = node.input, _dtype_of(graph, node)
    if graph.get_rank(ids) != 1 or graph.get_rank(data) is None or dtype.itemsize < 4:
        reduction.SegmentSum.version_13(graph, node)
        return

    def op(kind: str, *inputs: Any, **attributes: Any) -> Any:
        names = [each if isinstance(each, str) else constant(np.int64(each)) for each in inputs]
        return graph.make_node(kind, names, attr=attributes).output[0]

    def constant(value: Any) -> Any:
        name = f"{node.name}_{len(graph.get_nodes())}"
        return graph.make_const(name, np.asarray(value)).output[0]

    is_sum, shape = node.type == "UnsortedSegmentSum", op("Shape", data)
    start = 0 if is_sum else (np.finfo if dtype.kind == "f" else np.iinfo)(dtype).min
    ids, count = (op("Cast", each, to=onnx.TensorProto.INT64) for each in (ids, count))
    count = op("Reshape", count, [1])
    sizes = op("Concat", op("Add", count, 1), op("Slice", shape, [1], [2**31]), axis=0)
    places = op("Reshape", op("Max", ids, -1), [-1] + [1] * (graph.get_rank(data) - 1))
    inputs = op("Expand", constant(dtype.type(start)), sizes), op("Expand", places, shape), data
    reduced = op("ScatterElements", *inputs, reduction="add" if is_sum else "max")
    node.type = "Identity"
    graph.replace_inputs(node, [op("Slice", reduced, [0], count)])


def _dtype_of(graph: Any, node: Any) -> Any:
    return onnx.helper.tensor_dtype_to_np_dtype(graph.get_dtype(node.output[0]))


HANDLERS: dict[str, Any] = {
    "FloorMod": (_floor_mod, []),
    "SelectV2": (_select, []),
    "UnsortedSegmentMax": (_reduce_segments, []),
    "UnsortedSegmentSum": (_reduce_segments, []),
}
