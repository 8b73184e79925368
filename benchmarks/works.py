"""Protected works: TRIDENT as published, its use without labels, and sealing."""

import json
import os
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import works_paper as paper
from benchmarks import works_unlabelled as unlabelled
from benchmarks.harness import MODEL, at_least, at_most, print_table, report, resumable, side_by_side
from benchmarks.works_corpus import SETTINGS, papers_models, papers_split, passages, stories
from benchmarks.works_stock import Stock
from dyemark.models.causal import CausalModel
from dyemark_detectors.works.reader import continued

QUALITY = ("auc", "fpr_at_95_tpr", "tpr_at_5_fpr")


def speed() -> dict[str, float]:
    """Both models' continuations of each passage, as IMSI and MLDD need them."""
    split = papers_split()
    some = passages(split["members"][:12] + split["others"][:12], step=8)
    written = [continued(CausalModel(str(folder)), some) for folder in papers_models()]
    rows, stock, values = list(zip((one.rest for one in some), *written, strict=True)), Stock(SETTINGS), {}
    rivals = {
        "ours": lambda: values.update(ours=paper.metrics().measure(rows)),
        "stock": lambda: values.update(
            stock=[[stock.measure(own, text) for text in rest] for own, *rest in rows]
        ),
    }
    seconds = side_by_side(rivals, rounds=3)
    np.testing.assert_allclose(values["ours"], values["stock"], rtol=1e-4, atol=1e-5)
    return {name: len(rows) / time for name, time in seconds.items()}


def memory() -> dict[str, Any]:
    """The peak of `works add`, in a process of its own, on works of 600 shuffled words."""
    said, chance, result = " ".join(stories().values()).split(), random.Random(0), {}
    dyemark = Path(sys.executable).with_name("dyemark")
    for count in 1000, 10_000:
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder) / "works.jsonl").open("w") as file:
                file.writelines(
                    json.dumps({"text": " ".join(chance.sample(said, 600))}) + "\n" for _ in range(count)
                )
            run = partial(
                subprocess.run, env=os.environ | {"DYEMARK_HOME": folder}, check=True, capture_output=True
            )
            run([dyemark, "init", "--model", MODEL])
            # A child's peak starts from its parent's, so a small parent stands between.
            measure = (
                "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); "
                "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used[2], used[0] + used[1])"
            )
            added, usage = run(
                [sys.executable, "-c", measure, dyemark, "works", "add", path, "--json"]
            ).stdout.splitlines()
            assert json.loads(added)["added"] == count
            result[str(count)] = {"mb": int(usage.split()[0]) / 1024, "seconds": float(usage.split()[1])}
    return result


PARTS = {
    "trident": paper.trident,
    "baselines": paper.baselines,
    **{f"trident-{length}": partial(paper.trident, length) for length in paper.LENGTHS},
    **{f"baselines-{length}": partial(paper.baselines, length) for length in paper.LENGTHS},
    **{f"prefix-{ratio}": partial(paper.trident, ratio=ratio) for ratio in paper.RATIOS},
    "transfer": unlabelled.transfer,
    "light": unlabelled.light,
    "seals": unlabelled.seals,
    "blind": unlabelled.blind,
    "memory": memory,
    "speed": speed,
}


def part(name: str) -> Any:
    return resumable("works", name, ["core", "detectors", "benchmarks"], PARTS[name])


def _qualities(title: str, methods: dict[str, Any]) -> None:
    print_table(
        (title, *QUALITY), ((name, *(f"{one[q]:.4f}" for q in QUALITY)) for name, one in methods.items())
    )


def _ablation(title: str, columns: dict[Any, dict[str, Any]]) -> None:
    names = next(iter(columns.values()))
    print_table(
        (f"AUC by {title}", *columns), ((n, *(f"{c[n]['auc']:.4f}" for c in columns.values())) for n in names)
    )


def main() -> None:
    got = {name: part(name) for name in PARTS}
    ours, transfer, light, seals = got["trident"]["methods"], got["transfer"], got["light"], got["seals"]
    lengths = {128: got["baselines"] | ours} | {
        n: got[f"baselines-{n}"] | got[f"trident-{n}"]["methods"] for n in paper.LENGTHS
    }
    _qualities("the paper's setting", lengths[128])
    _ablation("length", lengths)
    _ablation("prefix", {0.1: ours} | {ratio: got[f"prefix-{ratio}"]["methods"] for ratio in paper.RATIOS})
    _ablation("passages fitted", got["trident"]["sizes"] | {got["trident"]["fitted"]: ours})
    for title, one in ("transfer", transfer), ("light training", light):
        each = {
            f"{name} {unit}": value for unit in ("by passage", "by work") for name, value in one[unit].items()
        }
        _qualities(title, each | {"works, by work": one})
    print_table(
        ("sealed log10 p, by pairs", *unlabelled.PAIRS, "all"),
        (
            (f"{name}, {kind}", *(f"{p:.1f}" for p in one[kind]))
            for name, one in seals.items()
            for kind in ("text", "logprobs")
        ),
    )
    sealed, peaks = seals["3 epochs"], got["memory"]
    print(*(f"decoys, {kind}: {sealed[f'{kind} decoys']}" for kind in ("text", "logprobs")), sep="\n")
    rows = {
        "imsi_auc": at_least(ours["IMSI"]["auc"], 0.985, details=ours["IMSI"], lengths=lengths),
        "mldd_auc": at_least(ours["MLDD"]["auc"], 0.998, details=ours["MLDD"]),
        "transfer_auc": at_least(transfer["by passage"]["MLDD"]["auc"], 0.95, details=transfer),
        "light_training_work_auc": at_least(light["auc"], 0.9, details=light),
        "blind_auc": at_most(float(np.mean(got["blind"])), 0.55, deviation=float(np.std(got["blind"]))),
        "sealed_log10_p": at_most(sealed["text"][-1], -6, details=seals),
        "sealed_decoys_ks_distance": at_most(sealed["logprobs decoys"]["ks_distance"], 0.025),
        "sealed_decoys_at_1_percent": at_most(sealed["text decoys"]["at 0.01"], 0.0125),
        "never_trained_log10_p": at_least(seals["never trained on"]["text"][-1], -3),
        "features_vs_stock": at_least(
            got["speed"]["ours"] / got["speed"]["stock"], 3, passages_a_second=got["speed"]
        ),
        "add_memory_growth": at_most(peaks["10000"]["mb"] / peaks["1000"]["mb"], 1.1, details=peaks),
    }
    report("works", rows)


if __name__ == "__main__":
    main()
