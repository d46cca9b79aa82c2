"""The backend of this package's own ops. Importing it registers their gradients."""

from . import gradients, other_gradients, penalty_gradients, vectorization  # noqa: F401
