"""The interfaces of other libraries, on top of this one."""

from tf_embeddingbag.compat import tfra

__all__ = ["tfra"]
