"""Repositories for the TensorFlow and Highway installations that ./configure.sh found."""

_TENSORFLOW_BUILD = """
package(default_visibility = ["//visibility:public"])

exports_files(["build_info.json"])

cc_import(
    name = "framework_library",
    shared_library = "libtensorflow_framework.so.2",
)

cc_library(
    name = "framework",
    hdrs = glob(["include/**"], exclude = ["include/external/**"]),
    defines = {defines},
    includes = ["include"],
    deps = [":framework_library"],
)
"""

_HIGHWAY_BUILD = """
package(default_visibility = ["//visibility:public"])

exports_files(["libhwy.so.1"])

cc_import(
    name = "library",
    shared_library = "libhwy.so.1",
)

cc_library(
    name = "highway",
    hdrs = glob(["include/**/*.h"]),
    defines = ["HWY_SHARED_DEFINE"],
    includes = ["include"],
    deps = [":library"],
)
"""

def _setting(context, name):
    value = context.getenv(name)
    if not value:
        fail("{} is not set. Run ./configure.sh first.".format(name))
    return value

def _link(context, setting, name):
    path = context.path(_setting(context, setting))
    if not path.exists:
        fail("{} is gone. Run ./configure.sh again.".format(path))
    context.symlink(path, name)

def _tensorflow_repository(context):
    _link(context, "EB_TF_INCLUDE", "include")
    _link(context, "EB_TF_LIBRARY", "libtensorflow_framework.so.2")
    build_info = {"tensorflow_version": _setting(context, "EB_TF_VERSION"), "cuda": False}
    context.file("build_info.json", json.encode(build_info), executable = False)
    defines = _setting(context, "EB_TF_DEFINES").split(",")
    context.file("BUILD", _TENSORFLOW_BUILD.format(defines = defines))

def _highway_repository(context):
    _link(context, "EB_HWY_INCLUDE", "include/hwy")
    _link(context, "EB_HWY_LIBRARY", "libhwy.so.1")
    context.file("BUILD", _HIGHWAY_BUILD)

tensorflow_repository = repository_rule(implementation = _tensorflow_repository, local = True)
highway_repository = repository_rule(implementation = _highway_repository, local = True)
