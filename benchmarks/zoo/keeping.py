"""Slow results, kept on disk under a digest of what went into them. Several workers can share the folder."""

import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from benchmarks.harness import OUTPUT
from dyemark.files import new_file
from dyemark.marks import Record

FOLDER = OUTPUT / "zoo"


def place(kind: str, source: Record) -> Path:
    FOLDER.mkdir(parents=True, exist_ok=True)
    return FOLDER / f"{kind}-{hashlib.sha256(source.canonical()).hexdigest()[:12]}"


def kept(kind: str, source: Record, make: Callable[[], Any]) -> Any:
    path = place(kind, source).with_suffix(".json")
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            print(f"zoo: {path.stem}…", file=sys.stderr, flush=True)
            made = json.dumps(make())
            with new_file(path) as file:
                file.write(made.encode())
    return json.loads(path.read_text())
