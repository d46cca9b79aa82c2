"""The backends within `jit_compile=True`, where no shape can follow the data."""
