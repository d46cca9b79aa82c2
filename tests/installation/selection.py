"""A pytest plugin that thins the suite to what may depend on TensorFlow's or Python's version.

It keeps one case of each test, so that a new test is part of the selection without being listed.
"""

# In each file, every value of these parameters is kept once. `name` is mostly an optimizer's.
VARIED = ["name", "path", "mode", "style", "use", "way"]


def traits(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    values = {(item.path, key, str(parameters[key])) for key in VARIED if key in parameters}
    return {item.nodeid.split("[")[0], *values}


def pytest_configure(config):
    config.addinivalue_line("python_files", "check_cluster.py")


def pytest_collection_modifyitems(config, items):
    seen, kept, dropped = set(), [], []
    for item in items:
        adds_a_case = traits(item) - seen and not item.get_closest_marker("one_version")
        if item.get_closest_marker("every_version") or adds_a_case:
            seen |= traits(item)
            kept.append(item)
        else:
            dropped.append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept
