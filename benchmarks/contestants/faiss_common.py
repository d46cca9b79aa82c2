"""What the contestants that run in faiss share."""

import faiss

VERSION = f"faiss {faiss.__version__}"
