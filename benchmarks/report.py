"""How `report` and `verify` grow, from 20,000 tokens to 200,000. Each runs as a command, in a new process."""

import statistics
import tempfile
from pathlib import Path

from benchmarks.harness import at_most, print_table, report, side_by_side
from benchmarks.interfaces_callers import command
from dyemark.policy import Layer
from dyemark.suspects import Probing, Suspect
from dyemark_gateway.actions import commitments, probes, reports, suspects
from dyemark_gateway.actions.verifications import verify
from tests.rigs.proxy import make_home
from tests.rigs.third_party import third_party
from tests.rigs.writers import writer
from tests.support import SECRET

SIZES = 20_000, 200_000
ROUNDS = 3


def measure(folder: Path, tokens: int) -> dict[str, float]:
    """With `kgw` too, whose cells grow with the text, and with `counts`, which `verify` recomputes."""
    home = make_home(folder, SECRET, [Layer(), Layer(scheme="kgw")])
    with third_party() as provider:
        provider.answer = writer(provider, home.house_keys()[0], 0.1, 250)
        suspects.add(home, Suspect(name="rival", model="m", url=provider.url))
        finding = probes.probe(home, "rival", Probing(tokens=tokens, method="counts"))
    assert finding.tokens >= tokens
    keys = [Path(commitments.disclose(home, name).file) for name in finding.key.split("+")]
    written = reports.write(home, finding.id)
    assert written.bundle and verify(Path(written.bundle), keys).verified
    options = [part for key in keys for part in ("--key", key)]
    found = {
        "report's MB": Path(written.report).stat().st_size / 1e6,
        "bundle's MB": Path(written.bundle).stat().st_size / 1e6,
    }
    for name, arguments, call in (
        ("report", [finding.id], lambda: reports.write(home, finding.id)),
        ("verify", [written.bundle, *options], lambda: verify(Path(str(written.bundle)), keys)),
    ):
        seconds, peaks = zip(*(command(folder, name, *arguments) for _ in range(ROUNDS)), strict=True)
        found |= {f"{name}, seconds": statistics.median(seconds), f"{name}, peak MB": max(peaks)}
        found[f"{name}, seconds without start-up"] = side_by_side({name: call}, ROUNDS)[name]
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(Path(folder) / str(size), size) for size in SIZES)
    print_table(("tokens", *SIZES), ((name, f"{small[name]:.3g}", f"{large[name]:.3g}") for name in small))
    growth = {name: large[name] / small[name] for name in small if ", " in name}
    report(
        "report",
        {
            "growth_at_10x": at_most(max(growth.values()), 12, growth=growth),
            "report_mb": at_most(large["report's MB"], 5),
        },
    )


if __name__ == "__main__":
    main()
