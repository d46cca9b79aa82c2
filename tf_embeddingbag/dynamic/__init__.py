"""Hash-table embeddings. The public names are exported by the package itself."""
