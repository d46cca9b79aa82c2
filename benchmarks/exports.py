"""A request to the click model's exports, in a `Session` and in onnxruntime."""

import dataclasses
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tensorflow as tf

import tf_embeddingbag as eb
from benchmarks import report
from benchmarks.contestants.tensorflow_clicks import build
from benchmarks.workloads import CLICKS, Arrays, ClicksWorkload

_BATCHES = (1, 256)
_REQUESTS = 64  # Different ones.
_TURN = 8  # Requests. Short turns, because the differences are smaller than the drift.
_UNSEEN_SHARE = 0.01
_STOCK, _COMPILED, _FLOOR = "stock model", "portable=False", "no lookups at all"

Server = Callable[[Arrays], Any]


def in_session(path: Path, signature: str = "serving_default") -> Server:
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        found = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def[
            signature
        ]
    names = {name: info.name for name, info in found.inputs.items()}
    (output,) = (info.name for info in found.outputs.values())
    return lambda request: session.run(output, {names[key]: request[key] for key in names})


def _in_onnxruntime(path: Path) -> Server:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Others take turns.
    session = onnxruntime.InferenceSession(path, options)
    return lambda request: session.run(None, request)[0]


def _save_stock_model(model: Any, workload: ClicksWorkload, arrays: Arrays, path: Path) -> None:
    """It takes features with one id never to be padding."""
    root, dense = tf.Module(), _dense_layers(model)
    root.tables = [tf.Variable(arrays[f"table{i}"]) for i in workload.features]
    root.dense = [each.value for layer in dense for each in layer.weights]

    def pool(table: tf.Variable, ids: tf.Tensor) -> tf.Tensor:
        if ids.shape[1] == 1:
            return tf.gather(table, ids[:, 0])
        places, count = tf.where(ids >= 0), tf.shape(ids)[0]
        kept = tf.gather_nd(ids, places)
        return tf.sparse.segment_sum(table, kept, places[:, 0], num_segments=count)

    def serve(inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        pooled = [pool(table, inputs[f"ids{i}"]) for i, table in enumerate(root.tables)]
        return _score(dense, pooled, inputs)

    _save(root, serve, model, path)


def _save_floor(model: Any, workload: ClicksWorkload, path: Path) -> None:
    """It is fed the same inputs, and takes zeros for the pooled features."""
    root, dense = tf.Module(), _dense_layers(model)
    root.dense = [each.value for layer in dense for each in layer.weights]

    def serve(inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        zeros = tf.zeros([tf.shape(inputs["numbers"])[0], workload.width])
        return _score(dense, [zeros] * len(workload.rows), inputs)

    _save(root, serve, model, path)


def _dense_layers(model: Any) -> list[Any]:
    return [layer for layer in model.layers if hasattr(layer, "kernel")]


def _score(dense: list[Any], pooled: list[tf.Tensor], inputs: dict[str, tf.Tensor]) -> tf.Tensor:
    bottom, middle, top = dense
    return top(middle(tf.concat([*pooled, bottom(inputs["numbers"])], axis=1)))


def _save(root: tf.Module, serve: Callable[..., tf.Tensor], model: Any, path: Path) -> None:
    specs = {name: tf.TensorSpec(own.shape, own.dtype, name) for name, own in model.input.items()}
    tf.saved_model.save(root, path, tf.function(serve, [specs], autograph=False))


def _servers(workload: ClicksWorkload, arrays: Arrays, directory: Path) -> dict[str, Server]:
    """The first is the one to beat."""
    model, servers = build(workload, arrays), {}
    if not workload.dynamic:
        _save_stock_model(model, workload, arrays, directory / "stock")
        servers[_STOCK] = in_session(directory / "stock")
    kinds: dict[str, dict[str, Any]] = {
        _COMPILED: {"portable": False},
        "default": {},
        "updatable=True": {"updatable": True},
    }
    for name, options in kinds.items():
        eb.export(model, directory / "ours", **options)
        servers[name] = in_session(directory / "ours")
    if not workload.dynamic:
        eb.export(model, directory / "model.onnx", format="onnx")
        servers["ONNX, in onnxruntime"] = _in_onnxruntime(directory / "model.onnx")
        _save_floor(model, workload, directory / "floor")
        servers[_FLOOR] = in_session(directory / "floor")
    return servers


def _requests(arrays: Arrays, batch: int, unseen_share: float) -> Iterator[Arrays]:
    rng = np.random.default_rng(0)
    for _ in range(_REQUESTS):
        examples = rng.integers(len(arrays["numbers"]), size=batch)
        request = {"numbers": arrays["numbers"][examples]}
        for name in (name for name in arrays if name.startswith("ids")):
            ids = arrays[name][examples]
            is_unseen = (ids >= 0) & (rng.random(ids.shape) < unseen_share)
            request[name] = np.where(is_unseen, ids + 2**40, ids)
        yield request


def _race(servers: dict[str, Server], requests: list[Arrays], rounds: int) -> dict[str, float]:
    answers = {name: list(map(serve, requests)) for name, serve in servers.items()}
    for name in answers.keys() - {_FLOOR}:
        np.testing.assert_allclose(answers[name], answers[_COMPILED], atol=1e-4)
    seconds: dict[str, list[float]] = {name: [] for name in servers}
    turns = [requests[first : first + _TURN] for first in range(0, len(requests), _TURN)]
    for turn, (name, serve) in itertools.product(turns * 2 * rounds, servers.items()):
        for request in turn:
            start = time.perf_counter()
            serve(request)
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(own) for name, own in seconds.items()}


def run(rounds: int, clicks: ClicksWorkload = CLICKS) -> str:
    rows, arrays = [], clicks.make_arrays()
    cases = {False: {"fixed": 0.0}, True: {"dynamic": 0.0, "dynamic, 1% unseen": _UNSEEN_SHARE}}
    for is_dynamic, shares in cases.items():
        with tempfile.TemporaryDirectory() as directory:
            workload = dataclasses.replace(clicks, dynamic=is_dynamic)
            servers = _servers(workload, arrays, Path(directory))
        for title, share in shares.items():
            races = [_race(servers, list(_requests(arrays, n, share)), rounds) for n in _BATCHES]
            for name in servers:
                cells = [title if name == (first := next(iter(servers))) else "", name]
                for medians in races:
                    speedup = "" if name == first else report.times(medians[first] / medians[name])
                    cells += [report.number(1e3 * medians[name]), speedup]
                rows.append(cells)
        del servers
    columns = [each for n in _BATCHES for each in (f"Batch {n}, ms", "Speed over the first")]
    return report.table(["Tables", "Export", *columns], rows)
