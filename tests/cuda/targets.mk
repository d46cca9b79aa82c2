.PHONY: test-cuda-host test-cuda-standalone

# Needs no GPU.
test-cuda-host: build
	$(RUN) -m pytest --numprocesses=2 --dist=worksteal tests/cuda/host_checks.py $(PYTEST_FLAGS)

# Needs a GPU, nvcc, and a $(PYTHON) with PyTorch, but neither TensorFlow nor Bazel.
test-cuda-standalone:
	$(PYTHON) -m tests.cuda.standalone $(STANDALONE_FLAGS)
