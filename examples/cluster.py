"""Starts parameter servers and workers on this machine, and trains a click model on them.

Run it again with the same --checkpoints, and it resumes. TensorFlow's servers listen on every
interface and run whatever they are sent, so the cluster gets a network of its own.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from absl import app, flags

# Servers and workers need this import too: it loads the ops that they are asked to run.
import tf_embeddingbag as eb
from examples import isolation

_SERVERS = flags.DEFINE_integer("servers", 2, "Parameter servers.", lower_bound=1)
_WORKERS = flags.DEFINE_integer("workers", 2, "Workers.", lower_bound=1)
_STEPS = flags.DEFINE_integer("steps", 100, "Steps between two checkpoints.", lower_bound=1)
_CHECKPOINTS = flags.DEFINE_string("checkpoints", None, "A directory. By default a temporary one.")
_OPEN = flags.DEFINE_bool(
    "open_ports", False, "Use this network, where whoever reaches a port can run code as you."
)
_SERVE = flags.DEFINE_string("serve", None, "Be one task: [cluster, job, index] in JSON.")

ITEMS = 1000
BATCH_SIZE = 256


def free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]


@contextlib.contextmanager
def local_cluster(
    servers: int, workers: int
) -> Iterator[tuple[Any, list["subprocess.Popen[bytes]"]]]:
    """Yields the strategy and the processes, the workers last."""
    addresses = free_addresses(servers + workers)
    cluster = {"ps": addresses[:servers], "worker": addresses[servers:]}
    command = [sys.executable, "-m", "examples.cluster", "--serve"]
    with contextlib.ExitStack() as stack:
        processes = []
        for task in (
            [cluster, job, index] for job in cluster for index in range(len(cluster[job]))
        ):
            process = subprocess.Popen([*command, json.dumps(task)], stdin=subprocess.PIPE)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec(cluster), rpc_layer="grpc"
        )
        yield tf.distribute.ParameterServerStrategy(resolver), processes


def serve(cluster: dict[str, list[str]], job: str, index: int) -> None:
    _server = tf.distribute.Server(cluster, job, index, protocol="grpc")
    sys.stdin.read()  # Until the coordinator is gone.
    os._exit(0)  # A server cannot be stopped in any other way.


def build_model() -> keras.Model:
    """In the strategy's scope, each table is cut into a shard for each server."""
    user = keras.Input([], dtype="int64")
    items = keras.Input([None], dtype="int64")
    features = [eb.DynamicEmbedding(8)(user), eb.EmbeddingBag(ITEMS, 8, combiner="mean")(items)]
    return keras.Model([user, items], keras.layers.Dense(1)(keras.layers.Concatenate()(features)))


def make_batch(seed: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Users have 64-bit keys. They click if their number and their items are high."""
    numbers = tf.random.stateless_uniform([BATCH_SIZE, 4], [seed, 0], 0, ITEMS, tf.int64)
    clicks = tf.reduce_sum(numbers, axis=1, keepdims=True) > 2 * ITEMS
    return [numbers[:, 0] * -(2**50), numbers[:, 1:]], tf.cast(clicks, tf.float32)


class Trainer:
    """A custom loop, because Keras's `fit` does not run under this strategy."""

    def __init__(self, strategy: tf.distribute.Strategy, directory: str) -> None:
        self._strategy = strategy
        with strategy.scope():
            self.model = build_model()
            self.optimizer = eb.optimizers.Adam(0.02)
            self.optimizer.build(self.model.trainable_variables)
        checkpoint = tf.train.Checkpoint(model=self.model, optimizer=self.optimizer)
        self.checkpoints = tf.train.CheckpointManager(checkpoint, directory, max_to_keep=2)
        self.checkpoints.restore_or_initialize()

    @tf.function
    def step(self, seed: tf.Tensor) -> tf.Tensor:
        def on_replica() -> tf.Tensor:
            features, clicks = make_batch(seed)
            with tf.GradientTape() as tape:
                losses = tf.nn.sigmoid_cross_entropy_with_logits(clicks, self.model(features))
                loss = tf.reduce_mean(losses)
            self.optimizer.apply(tape.gradient(loss, self.model.trainable_variables))
            return loss

        return self._strategy.run(on_replica)


def start_again_in_isolation() -> None:
    if not isolation.is_available():
        sys.exit(
            "This machine does not let `unshare` make a private network, and without one anybody "
            "who can reach it could run code on the servers. Behind a firewall, pass --open_ports."
        )
    command = [*isolation.PREFIX, sys.executable, "-m", "examples.cluster", *sys.argv[1:]]
    os.execvp(command[0], [*command, "--open_ports"])  # Nothing else is on that network.


def main(_: list[str]) -> None:
    if _SERVE.value:
        return serve(*json.loads(_SERVE.value))
    if not _OPEN.value:
        return start_again_in_isolation()
    with (
        local_cluster(_SERVERS.value, _WORKERS.value) as (strategy, _processes),
        tempfile.TemporaryDirectory() as temporary,
    ):
        trainer = Trainer(strategy, _CHECKPOINTS.value or temporary)
        coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        for _round in range(3):
            first = int(trainer.optimizer.iterations.numpy())
            seeds = tf.range(first, first + _STEPS.value)
            losses = [coordinator.schedule(trainer.step, args=(seed,)) for seed in seeds]
            coordinator.join()
            trainer.checkpoints.save()
            print(f"step {trainer.optimizer.iterations.numpy()}: loss {losses[-1].fetch():.3f}")
    return None


if __name__ == "__main__":
    app.run(main)
