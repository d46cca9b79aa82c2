"""All that `compat` may use of the package, beside its public names."""

from tf_embeddingbag._framework import tf1 as tf1
from tf_embeddingbag._framework.distribute import existing_or_default as existing_or_default
from tf_embeddingbag._framework.files import sync as sync
from tf_embeddingbag._framework.library import ops as ops
from tf_embeddingbag._framework.saving import SavedInParts as SavedInParts
from tf_embeddingbag._framework.slices import concat as concat
from tf_embeddingbag._inputs.arguments import integer as integer
from tf_embeddingbag.dynamic._keyed import KeyedTable as KeyedTable
from tf_embeddingbag.dynamic._options import Options as Options
from tf_embeddingbag.dynamic._storage import Storage as Storage
from tf_embeddingbag.dynamic._storage import lowest_keys as lowest_keys
from tf_embeddingbag.optimizers._pairs import join_pairs as join_pairs
