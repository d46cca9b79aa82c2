"""Installs pinned build tools from conda-forge into a cache, without conda."""

import asyncio
import fcntl
import importlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

RATTLER = "py-rattler==0.30.0"


def cache_directory() -> Path:
    if chosen := os.environ.get("TF_EMBEDDINGBAG_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tf_embeddingbag"


def install(package: str, version: str, companions: Sequence[str] = ()) -> Path:
    """Returns the prefix that holds the packages, installing them on first use."""
    prefix = cache_directory() / f"{package}-{version}"
    prefix.mkdir(parents=True, exist_ok=True)
    complete = prefix / ".complete"
    with (prefix / ".install-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"Installing {package} {version} from conda-forge into {prefix}", file=sys.stderr)
            try:
                asyncio.run(
                    _install([f"{name}={version}" for name in (package, *companions)], prefix)
                )
            except Exception as error:  # rattler's errors share no base class.
                raise SystemExit(
                    f"Could not install {package} {version} from conda-forge: {error}\n"
                    "Check the network, or use your own copy: see ./configure.sh --help."
                ) from error
            complete.touch()
    return prefix


async def _install(specs: list[str], prefix: Path) -> None:
    rattler = _import_rattler()
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=prefix, show_progress=False)


def _import_rattler() -> ModuleType:
    """Imports py-rattler, fetching it into the cache so as not to alter the user's environment."""
    try:
        return importlib.import_module("rattler")
    except ModuleNotFoundError:
        target = cache_directory() / RATTLER.replace("==", "-")
    if not target.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(target)]
        subprocess.run([*pip, RATTLER], check=True)
    sys.path.append(str(target))
    return importlib.import_module("rattler")
