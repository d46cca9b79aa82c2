"""Build support. None of it is installed with the package."""
