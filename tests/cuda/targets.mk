.PHONY: test-cuda-host test-cuda-standalone

test-cuda-host: build ## Compile the CUDA kernels and run them in a simulation. Needs no GPU
	$(RUN) -m pytest --numprocesses=2 --dist=worksteal tests/cuda/host_checks.py $(PYTEST_FLAGS)

# Needs a GPU, nvcc, and a $(PYTHON) with PyTorch, but neither TensorFlow nor Bazel.
test-cuda-standalone: ## Check and time the CUDA kernels on a GPU
	$(PYTHON) -m tests.cuda.standalone $(STANDALONE_FLAGS)
