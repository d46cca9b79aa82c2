"""The end of a trace, for which TensorFlow has no hook that a nested scope does not set off."""

from typing import Any

from tensorflow.python.framework.auto_control_deps import AutomaticControlDependencies

from tf_embeddingbag._framework import xla_graphs
from tf_embeddingbag._framework.patching import wrap


@wrap(AutomaticControlDependencies, "__exit__")
def _finish(order_ops: Any, scope: Any, error: Any, *details: Any) -> None:
    """Or a bad id under XLA would leave other values in the variables."""
    order_ops(scope, error, *details)
    if error is None and (graph := getattr(scope, "_graph", None)) is not None:
        xla_graphs.finish(graph)
