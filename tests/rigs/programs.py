"""Programs that tests run, installed where they are missing."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from benchmarks.harness import ROOT

_installing = FileLock(Path(tempfile.gettempdir()) / f"dyemark-programs-{os.getuid()}.lock")


def _found(name, folders):
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))


@_installing
def from_debian(name, package):
    def find():
        return _found(name, Path("/usr/lib/postgresql").glob("*/bin"))

    if not find() and os.geteuid() == 0 and shutil.which("apt-get"):
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        for command in ["update"], ["install", "--yes", "--no-install-recommends", package]:
            subprocess.run(["apt-get", *command], env=environment, check=True)
    assert find(), f"install {package}, and put its {name} on the PATH"
    return Path(find()).resolve()


@_installing
def from_conda_forge(name, package):
    folder = ROOT / "build" / "tools" / package
    if not _found(name, [folder / "bin"]):
        if not shutil.which("micromamba"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {name}, and no micromamba to get it")
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", package], check=True
        )
    return _found(name, [folder / "bin"])
