import os
import subprocess
import sys

from benchmarks.harness import ROOT
from tests.support import MODEL


def test_the_wheel_holds_every_file_of_the_packages_and_runs_outside_the_checkout(tmp_path):
    site = tmp_path / "site"
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-compile",
        "--target",
        site,
        ROOT,
    ]
    subprocess.run(pip, check=True)
    packages = [one for one in ROOT.glob("*/dyemark*") if (one / "__init__.py").exists()]
    files = [
        (one, file) for one in packages for file in one.rglob("*.*") if file.parent.name != "__pycache__"
    ]
    assert len(packages) == 4
    assert [file for one, file in files if not (site / file.relative_to(one.parent)).exists()] == []
    program = f"""
import sys, dyemark_gateway.api, dyemark_gateway.cli
dyemark_gateway.cli.app(["init", "--model", {MODEL!r}], standalone_mode=False)
ours = [module for name, module in sys.modules.items() if name.startswith("dyemark")]
assert all(module.__file__.startswith({str(site)!r}) for module in ours)
"""
    environment = os.environ | {"PYTHONPATH": str(site), "DYEMARK_HOME": "", "DYEMARK_SECRET": ""}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "dyemark.db").exists()
