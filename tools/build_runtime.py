"""Runs Bazel, and copies what the package loads into its lib/ directory."""

import filecmp
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tools import configure, cuda

TARGET = "//:runtime"


def build(
    bazel: list[str], flags: list[str], destination: Path, workspace: Path = configure.ROOT
) -> None:
    def ask(*command: str) -> list[str]:
        quiet = ["--noshow_progress", "--ui_event_filters=-info"]
        line = [*bazel, *command, *flags, *quiet]
        return subprocess.check_output(line, cwd=workspace, text=True).splitlines()

    if subprocess.run([*bazel, "build", TARGET, *flags], cwd=workspace).returncode != 0:
        advice = configure.advice_on_paths(workspace, bazel)
        raise SystemExit(f"The Bazel build failed: see its messages above.{advice}")
    execution_root = Path(ask("info", "execution_root")[0])
    destination.mkdir(parents=True, exist_ok=True)
    for name in ask("cquery", "--output=files", TARGET):
        # Source files of other repositories are linked into the execution root only when compiled.
        source = (
            execution_root.parent.parent if name.startswith("external/") else execution_root
        ) / name
        copy = destination / source.name
        if not copy.exists() or not filecmp.cmp(source, copy, shallow=False):
            copy.unlink(missing_ok=True)  # Writing into a loaded library would crash its process.
            shutil.copyfile(source, copy)


def build_in_isolation(destination: Path) -> None:
    """Builds for the running interpreter, and leaves the checkout's own configuration alone."""
    flags = configure.bazel_flags(os.environ.get("HIGHWAY"), cuda.requested())
    flags.append("--symlink_prefix=/")
    with tempfile.TemporaryDirectory() as name:
        # Through these links, Bazel is started with no path but the temporary one, and so accents
        # in the checkout's or the cache's do no harm.
        scratch = Path(name)
        workspace = scratch / "workspace"
        workspace.mkdir()
        for entry in configure.ROOT.iterdir():
            if entry.name != ".bazelrc.configured":
                (workspace / entry.name).symlink_to(entry)
        bazel = configure.find_bazel(os.environ.get("BAZEL"), alias=scratch / "bazel")
        bazel.append(f"--output_base={scratch / 'output'}")
        try:
            build(bazel, flags, destination, workspace)
        finally:
            subprocess.run([*bazel, "shutdown"], cwd=workspace)


if __name__ == "__main__":
    build([str(configure.ROOT / ".tools/bazel")], [], configure.ROOT / "tf_embeddingbag/lib")
