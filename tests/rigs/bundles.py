"""Forging a bundle, as an outsider can, or as its operator can, who signs it again."""

import json
import zipfile

from dyemark import bundles


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def edit(files, name, change):
    document = json.loads(files[name])
    change(document)
    files[name] = json.dumps(document).encode()


def save(path, files, secret=None):
    if secret:
        with path.open("wb") as out:
            kept = ((name, data) for name, data in files.items() if not name.startswith("manifest."))
            bundles.write_bundle(out, kept, secret)
    else:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    return path


def failures(result):
    return {one.name: one.detail for one in result.checks if one.outcome == "failed"}
