"""What the benchmarks share: public data, side-by-side timing, and the report."""

import hashlib
import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dyemark.printing import table

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "build" / "bench"
DATA = Path(os.environ.get("DYEMARK_DATA") or ROOT.parent / "shared" / "data")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def innocent_transcripts() -> list[Path]:
    if len(paths := sorted((DATA / "innocent").glob("*.jsonl"))) < 3:
        raise SystemExit("set DYEMARK_DATA to a folder with innocent/*.jsonl; see docs/benchmarks.md")
    return paths


def public_data(name: str) -> Path:
    if not (DATA / name).exists():
        raise SystemExit(f"set DYEMARK_DATA to a folder with {name}; see docs/benchmarks.md")
    return DATA / name


def side_by_side(
    rivals: Mapping[str, Callable[[], object]], rounds: int, repeats: int = 1
) -> dict[str, float]:
    """Median seconds a call. The rivals take turns, so that a slow spell of the machine hits them all."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, rival in rivals.items():
            for _ in range(repeats):
                start = time.perf_counter()
                rival()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def resumable(benchmark: str, part: str, sources: Sequence[str], run: Callable[[], Any]) -> Any:
    """A part's result, kept until the benchmark reports, or until any Python file under `sources` changes."""
    files = [
        ROOT / "benchmarks" / f"{benchmark}.py",
        *(f for s in sources for f in sorted((ROOT / s).rglob("*.py"))),
    ]
    version = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]
    if not (saved := OUTPUT / f"{benchmark}-parts" / f"{part}-{version}.json").exists():
        print(f"{benchmark}: {part}…", file=sys.stderr, flush=True)
        saved.parent.mkdir(parents=True, exist_ok=True)
        (partial := saved.with_suffix(".partial")).write_text(json.dumps(run()))
        partial.replace(saved)
    return json.loads(saved.read_text())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("", *table(header, rows, ""), sep="\n")


def at_least(value: float, target: float, **details: Any) -> dict[str, Any]:
    return {"value": value, "target": f">= {target:g}", "met": value >= target, **details}


def at_most(value: float, target: float, **details: Any) -> dict[str, Any]:
    return {"value": value, "target": f"<= {target:g}", "met": value <= target, **details}


def report(name: str, rows: Mapping[str, dict[str, Any]]) -> None:
    OUTPUT.mkdir(parents=True, exist_ok=True)
    (OUTPUT / f"{name}.json").write_text(json.dumps(rows, indent=2) + "\n")
    shutil.rmtree(OUTPUT / f"{name}-parts", ignore_errors=True)
    print_table(
        ("row", "value", "target", ""),
        ((row, f"{r['value']:.4g}", r["target"], "met" if r["met"] else "MISSED") for row, r in rows.items()),
    )
