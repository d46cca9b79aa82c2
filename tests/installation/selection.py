"""A pytest plugin that thins the suite to what may depend on TensorFlow's or Python's version.

It keeps one case of each test, so that a new test is part of the selection without being listed.
"""

import fnmatch

# Tests of the project's tools, and the slowest of the rest.
LEFT_OUT = [
    "tests/installation/*",
    "tests/stress/*",
    "tests/test_*benchmarks.py::*",
    "tests/test_*machines.py::*",
    "*::test_a_step_allocates_nothing_*",
    "*::test_an_endless_stream_*",
    "*::test_an_unknown_simd_target_*",
    "*::test_many_steps_equal_those_of_tensorflow_1*",
    "*::test_loading_takes_at_most_*",
    "*::test_mirrored_workers_*",
    "*::test_parameter_servers_survive_*",
    "*::test_running_out_of_memory_*",
    "*::test_the_benchmark_*",
    "*::test_the_demo_beats_*",
]
KEPT_WHOLE = [
    "tests/installation/check_cluster.py::*",
    "tests/test_stored_*",
    "*::test_the_samples_of_a_page_*",
]
# In each file, every value of these parameters is kept once. `name` is mostly an optimizer's.
VARIED = ["name", "path", "mode", "style", "use", "way"]


def matches(item, patterns):
    return any(fnmatch.fnmatch(item.nodeid, pattern) for pattern in patterns)


def traits(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    values = {(item.path, key, str(parameters[key])) for key in VARIED if key in parameters}
    return {item.nodeid.split("[")[0], *values}


def pytest_configure(config):
    config.addinivalue_line("python_files", "check_cluster.py")


def pytest_collection_modifyitems(config, items):
    seen, kept, dropped = set(), [], []
    for item in items:
        if matches(item, KEPT_WHOLE) or (traits(item) - seen and not matches(item, LEFT_OUT)):
            seen |= traits(item)
            kept.append(item)
        else:
            dropped.append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept
