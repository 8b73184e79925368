"""What each release stored opens whole."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks.harness import ROOT
from dyemark.home import Home
from dyemark_gateway.actions import commitments, homes, reports, texts
from dyemark_gateway.actions.verifications import verify
from tests.releases.make import LISTS, PASSPHRASE
from tests.support import Cli

RELEASES = sorted(path.parent.name for path in ROOT.glob("tests/releases/*/expected.json"))


def holds(found, expected):
    """A later release may add fields."""
    if isinstance(expected, dict):
        return all(name in found and holds(found[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected, strict=True))
    return found == expected


@pytest.fixture(params=RELEASES or ["none"])
def release(request, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "releases" / request.param, tmp_path / "release")
    return folder, Home(folder / "home", {}), json.loads((folder / "expected.json").read_text())


def test_the_home_lists_what_it_held_and_its_keys_give_the_same_bits(release):
    folder, home, expected = release
    for name in LISTS:
        assert expected[name] and holds(Cli(home.path).json(*name.split()), expected[name]), name
    found = texts.check(home, folder / "text.txt", "counts")
    assert (found.verdict, found.log10_p) == ("detected", pytest.approx(expected["check"]))


def test_its_bundle_verifies_and_so_does_one_made_now_from_its_database(release):
    folder, home, expected = release
    [probe] = (one["id"] for one in expected["findings"] if one["origin"] == "probe")
    for bundle in folder / "bundle.zip", Path(reports.write(home, probe).bundle):
        result = verify(bundle, list(folder.glob("house-*.json")))
        assert (result.verified, result.log10_p) == (True, pytest.approx(expected["bundle"]))


def test_its_backup_restores_every_key_and_seal(release, tmp_path):
    folder, home, _ = release
    homes.restore(new := Home(tmp_path / "new", {}), folder / "backup", PASSPHRASE)
    assert new.stored_keys() == home.stored_keys()
    seal = json.loads((folder / "seal.json").read_text())
    again = commitments.disclose(new, seal["spec"]["id"])
    assert json.loads(Path(again.file).read_text())["seed"] == seal["seed"]
