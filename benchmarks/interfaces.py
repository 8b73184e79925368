"""Every feature through every interface, on a usual input and on ten times as much.

`python -m benchmarks.interfaces GROUP…` prints only those groups, and reports no rows.
"""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.harness import at_most, print_table, report, resumable, side_by_side
from benchmarks.interfaces_callers import CALLERS, Caller
from benchmarks.interfaces_features import GROUPS, Feature
from tests.rigs.third_party import third_party
from tests.support import DYEMARK

SCALES = 1, 10
_SOURCES = "core", "detectors", "gateway", "middleware", "benchmarks"
_EMPTY = "import typer\napp = typer.Typer({})\napp.command()(lambda: None)\napp()"


def measure(group: str) -> dict[str, list[tuple[float, float]]]:
    """For each call at each scale: its best time, which leaves out a server's first loading; and its peak.

    The scales take turns, so that a slow spell of the machine hits both.
    """
    found = {}
    with ExitStack() as homes:
        folders = [Path(homes.enter_context(tempfile.TemporaryDirectory())) for _ in SCALES]
        filled = (
            GROUPS[group](folder, homes.enter_context(third_party()), scale)
            for folder, scale in zip(folders, SCALES, strict=True)
        )
        pairs = list(zip(*filled, strict=True))
        for way, opening in CALLERS.items():
            if own := [pair for pair in pairs if way in pair[0].calls]:
                with ExitStack() as servers:
                    callers = [servers.enter_context(opening(folder)) for folder in folders]
                    found |= {f"{pair[0].name}|{way}": _in_turns(pair, way, callers) for pair in own}
    return {name: found[name] for one, _ in pairs for way in one.calls for name in [f"{one.name}|{way}"]}


def _in_turns(pair: Sequence[Feature], way: str, callers: Sequence[Caller]) -> list[tuple[float, float]]:
    given = [call if isinstance(call := one.calls[way], tuple) else (call,) for one in pair]
    rounds = [
        [call(*arguments) for call, arguments in zip(callers, given, strict=True)]
        for _ in range(pair[0].rounds)
    ]
    return [
        (min(seconds for seconds, _ in calls), max(peak for _, peak in calls))
        for calls in zip(*rounds, strict=True)
    ]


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
        measured = resumable("interfaces", group, _SOURCES, partial(measure, group))
        for name, ((seconds, peak), (longer, higher)) in measured.items():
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
