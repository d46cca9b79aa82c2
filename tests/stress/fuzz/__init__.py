"""A seeded fuzzer for the raw ops and for the files that tables are loaded from."""
