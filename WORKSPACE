# __SKIP_WORKSPACE_SUFFIX__
# The line above is a directive. It stops Bazel from declaring its default repositories, which it
# would download; the few that a C++ build needs are declared here from local sources.
workspace(name = "tf_embeddingbag")

local_repository(
    name = "platforms",
    path = __embedded_dir__ + "/platforms",
)

local_repository(
    name = "internal_platforms_do_not_use",
    path = __embedded_dir__ + "/platforms",
)

local_config_platform(name = "local_config_platform")

load("@platforms//host:extension.bzl", "host_platform_repo")

host_platform_repo(name = "host_platform")

local_repository(
    name = "rules_cc",
    path = "tools/rules_cc",
)

load("@bazel_tools//tools/cpp:cc_configure.bzl", "cc_configure")

cc_configure()

load("@bazel_tools//tools/osx:xcode_configure.bzl", "xcode_configure")

xcode_configure("@bazel_tools//tools/osx:xcode_locator.m")

load("//tools:repositories.bzl", "cuda_repository", "highway_repository", "tensorflow_repository")

tensorflow_repository(name = "tensorflow")

highway_repository(name = "highway")

cuda_repository(name = "cuda")
