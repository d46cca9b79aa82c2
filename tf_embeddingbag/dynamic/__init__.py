"""Hash-table embeddings. Users' files name `_anchor` and `_table`, so those cannot move."""

from . import _gradients  # noqa: F401  It registers them.
