#!/usr/bin/env bash
# Prepares this checkout for `bazel build //...`. Options: ./configure.sh --help
# PYTHON names the interpreter whose TensorFlow to build against (default: python3).
set -euo pipefail
cd "$(dirname "$0")"
exec "${PYTHON:-python3}" -m tools.configure "$@"
