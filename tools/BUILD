# Build support: see docs/contributing.md.
