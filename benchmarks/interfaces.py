"""Every feature through every interface, on a usual input and on ten times as much.

`python -m benchmarks.interfaces GROUP…` prints only those groups, and reports no rows.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import at_most, print_table, report, resumable, side_by_side
from benchmarks.interfaces_callers import CALLERS
from benchmarks.interfaces_features import GROUPS
from tests.rigs.third_party import third_party
from tests.support import DYEMARK

SCALES = 1, 10
_SOURCES = "core", "detectors", "gateway", "middleware", "benchmarks"
_EMPTY = "import typer\napp = typer.Typer({})\napp.command()(lambda: None)\napp()"


def measure(group: str, scale: int) -> dict[str, tuple[float, float]]:
    """The best time of each call, which leaves out a server's first loading; and its highest peak."""
    found = {}
    with tempfile.TemporaryDirectory() as folder, third_party() as provider:
        features = list(GROUPS[group](Path(folder), provider, scale))
        for interface, opening in CALLERS.items():
            if own := [feature for feature in features if interface in feature.calls]:
                with opening(Path(folder)) as call:
                    for feature in own:
                        given = feature.calls[interface]
                        given = given if isinstance(given, tuple) else (given,)
                        seconds, peaks = zip(*(call(*given) for _ in range(feature.rounds)), strict=True)
                        found[f"{feature.name}|{interface}"] = min(seconds), max(peaks)
    return {name: found[name] for one in features for way in one.calls for name in [f"{one.name}|{way}"]}


def start_up() -> dict[str, float]:
    lines = {
        "dyemark": [DYEMARK],
        "typer": [sys.executable, "-c", _EMPTY.format("")],
        "typer without rich": [sys.executable, "-c", _EMPTY.format("rich_markup_mode=None")],
    }
    run = partial(subprocess.run, capture_output=True, check=True)
    return side_by_side({name: partial(run, [*line, "--help"]) for name, line in lines.items()}, 15)


def main() -> None:
    rows, growth = [], {}
    for group in sys.argv[1:] or GROUPS:
        small, large = (
            resumable("interfaces", f"{group}-{scale}", _SOURCES, partial(measure, group, scale))
            for scale in SCALES
        )
        for name, (seconds, peak) in small.items():
            longer, higher = large[name]
            growth[name] = max(longer / seconds, higher / peak)
            figures = f"{seconds:.3g}", f"{longer:.3g}", round(peak), round(higher), f"{growth[name]:.1f}"
            rows.append((*name.split("|"), *figures))
    print_table(("usual input", "through", "seconds", "at 10×", "peak MB", "at 10×", "growth"), rows)
    if not sys.argv[1:]:
        started = start_up()
        print_table(("--help", "seconds"), ((name, f"{value:.3f}") for name, value in started.items()))
        report(
            "interfaces",
            {
                "worst_growth_at_10x": at_most(max(growth.values()), 12, growth=growth),
                "cli_start_vs_typer": at_most(started["dyemark"] / started["typer"], 2, seconds=started),
            },
        )


if __name__ == "__main__":
    main()
