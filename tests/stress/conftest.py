# These are programs for `make stress`. Some change the process when they are imported.
collect_ignore_glob = ["*"]
