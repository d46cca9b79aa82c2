# These need PyTorch or a CUDA build. The ordinary run must not even import them.
collect_ignore = ["race.py", "simulated_ops.py"]
