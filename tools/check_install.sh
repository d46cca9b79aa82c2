#!/usr/bin/env bash
# Runs `pip install .` into a new environment, and uses the package from outside the checkout.
set -euo pipefail
source_directory=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$scratch/venv"
"$scratch/venv/bin/python" -m pip install --quiet "$source_directory"
cd "$scratch"
venv/bin/python - <<'PYTHON'
import tf_embeddingbag as eb

assert "site-packages" in eb.__file__
layer = eb.EmbeddingBag(4, 2, "ones")
assert layer([[0, 1], [3]]).numpy().tolist() == [[2, 2], [1, 1]]
print("The installed package works:", eb.build_info())
PYTHON
