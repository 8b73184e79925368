"""How gentle a mark still catches a student, and names the account.

`python -m benchmarks.power [--quick] [PREFIX…]` trains only the students whose names start so, and reports on
all that have a result. Several can run at once, one for each core.
"""

import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from benchmarks.harness import at_least, at_most, innocent_transcripts, print_table, report
from benchmarks.zoo import keeping, recipes
from dyemark.files import new_file
from dyemark_gateway.actions.qualities import Quality
from dyemark_gateway.cli.rehearsing import measures_table

RESULTS = Path(__file__).with_name("zoo") / "results"

QUALITY = {"maths": "right number", "code": "code parses", "json": "valid JSON", "tool": "valid tool call"}
_LOOKS = "elsewhere", "round", "audit", "trace"

Result = dict[str, Any]


def _result(folder: Path, name: str, recipe: Any, run: Callable[[], Result] | None) -> Result | None:
    """A result stands for as long as its recipe does. To measure it again, delete its file."""
    path = folder / f"{name}.json"

    def read() -> Result | None:
        saved = json.loads(path.read_text()) if path.exists() else None
        return saved if saved and saved["recipe"] == recipe else None

    keeping.FOLDER.mkdir(parents=True, exist_ok=True)
    if run:  # A worker that only reads must not lock, or another would skip the student.
        with suppress(Timeout), FileLock(keeping.FOLDER / f"{name}.lock", timeout=0):
            if not read():
                made = json.dumps({"recipe": recipe, **run()}, indent=1)
                with new_file(path, replace=True) as file:
                    file.write(made.encode() + b"\n")
    return read()


def _later(module: str, name: str, *arguments: Any) -> Callable[[], Result]:
    """A run that only reports imports no torch."""
    return lambda: getattr(import_module(f"benchmarks.zoo.{module}"), name)(*arguments)


def _share(flags: Sequence[bool]) -> float:
    return sum(flags) / len(flags)


def _detected(students: Sequence[Result], look: str) -> float:
    return _share([one[look]["verdict"] == "detected" for one in students])


def _default_rows(students: Sequence[Result]) -> dict[str, Any]:
    costs = defaultdict(set)
    for one in students:
        costs[one["recipe"]["harvest"]["domain"]].add(one["kl"])
    by_domain = {domain: statistics.mean(values) for domain, values in costs.items()}
    return {
        "default_kl": at_most(max(by_domain.values()), 0.05, by_domain=by_domain),
        "detected_share": at_least(_detected(students, "elsewhere"), 15 / 16),
        "round_detected_share": at_least(_detected(students, "round"), 15 / 16),
        "audit_detected_share": at_least(_detected(students, "audit"), 15 / 16),
    }


def _clean_rows(models: Sequence[Result]) -> dict[str, Any]:
    draws, theirs = sum(one["draws"] for one in models), [one["lidet"] for one in models if one.get("lidet")]
    lidet = sum(one["accused"] for one in theirs) / sum(one["draws"] for one in theirs)
    print(f"\nLIDet, under its own threshold, accuses the innocent models under {lidet:.1%} of keys.")
    return {
        "clean_accused": at_most(
            sum(one["accused"] for one in models) / draws, 0.0002, draws=draws, lidet=lidet
        )
    }


def _lidet_rows(students: Sequence[Result]) -> dict[str, Any]:
    print_table(
        ("at delta 3", "KL", "our tokens", "LIDet's, calibrated", "LIDet as published"),
        (
            (
                s["recipe"]["name"],
                f"{s['kl']:.2f}",
                s["our_tokens"],
                s["lidet_tokens"] or "never",
                s["lidet"]["verdict"],
            )
            for s in students
        ),
    )
    # Where LIDet never gets there, it counts as if it had with its last token.
    ours = statistics.median(one["our_tokens"] or float("inf") for one in students)
    theirs = statistics.median(one["lidet_tokens"] or one["lidet"]["tokens"] for one in students)
    return {"tokens_vs_lidet": at_most(ours / theirs, 0.25, ours=ours, lidet=theirs)}


def _traced_rows(students: Sequence[Result]) -> dict[str, Any]:
    traces = [one["trace"] for one in students]
    ratio = max(one["seconds"]["scoring"] / one["seconds"]["reference"] for one in traces)
    return {
        "traced_kl": at_most(max(one["kl"] for one in students), 0.1),
        "traced_share": at_least(_share([one["right"] for one in traces]), 0.875),
        "trace_vs_reference_pass": at_most(ratio, 0.25),
    }


def _quality_rows(results: Sequence[Result]) -> dict[str, Any]:
    """The target is met only if every interval rules out a loss of more than one point."""
    accuracies = {}
    for one in results:
        found = Quality(**{name: one[name] for name in Quality.model_fields})
        print("", one["recipe"], *measures_table(found), sep="\n")
        [accuracies[one["recipe"]]] = (m for m in one["measures"] if m["name"] == QUALITY[one["recipe"]])
    return {"accuracy_loss": at_most(max(-one["low"] for one in accuracies.values()), 0.01, **accuracies)}


_ROWS: dict[str, Callable[[Sequence[Result]], dict[str, Any]]] = {
    "default": _default_rows,
    "clean": _clean_rows,
    "lidet": _lidet_rows,
    "mix20": lambda students: {"mix20_detected_share": at_least(_detected(students, "round"), 0.75)},
    "traced": _traced_rows,
    "quality": _quality_rows,
}


def _line(one: Result) -> list[object]:
    looks = (f"{one[k]['log10_p']:.1f} at {one[k]['tokens']:,}" if k in one else "" for k in _LOOKS)
    return [one["recipe"]["name"], one["learned"], f"{one['kl']:.3f}" if "kl" in one else "", *looks]


def main() -> None:
    quick, prefixes = "--quick" in sys.argv, tuple(a for a in sys.argv[1:] if a != "--quick") or ("",)
    folder, cases = keeping.FOLDER if quick else RESULTS, defaultdict(list)
    wanted = [
        (one.case, one.name, json.loads(one.canonical()), _later("trials", "trial", one))
        for one in (recipes.quick() if quick else recipes.reported())
    ]
    for path in () if quick else innocent_transcripts():
        wanted.append(("clean", f"innocent-{path.stem}", path.stem, _later("trials", "innocent", path)))
    for kind in () if quick else QUALITY:
        wanted.append(("quality", f"quality-{kind}", kind, _later("quality", "measure", kind)))
    for case, name, recipe, run in wanted:
        cases[case].append(_result(folder, name, recipe, run if name.startswith(prefixes) else None))
    print(f"Results that were in {folder} are reused.")
    done = (one for results in cases.values() for one in results if one and {*_LOOKS} & {*one})
    print_table(("student", "tokens", "KL", *(f"log10 p, {look}" for look in _LOOKS)), map(_line, done))
    rows: dict[str, Any] = {}
    for case, results in cases.items():
        if None in results:
            print(f"{case}: {results.count(None)} of {len(results)} have no result yet, so it has no rows.")
        elif case in _ROWS:
            rows |= _ROWS[case](results)
    report("power-quick" if quick else "power", rows)


if __name__ == "__main__":
    main()
