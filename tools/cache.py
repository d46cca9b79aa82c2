"""Where the build keeps its tools and compiled files."""

import os
from pathlib import Path


def directory() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("TF_EMBEDDINGBAG_CACHE") or shared / "tf_embeddingbag").absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SystemExit(
            f"The build cannot create its cache: {error}\n"
            "Set TF_EMBEDDINGBAG_CACHE to a directory that you can write to."
        ) from error
    return path
