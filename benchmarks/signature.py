"""Steering signatures: the gradient test beside the detectors of Ardoin et al. (2026)."""

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import f1_score

from benchmarks import signature_parts as parts
from benchmarks.harness import at_least, at_most, print_table, report, resumable, side_by_side
from benchmarks.signature_parts import Json
from dyemark.bits import vectors
from dyemark.keys import decoy
from dyemark.models.batch import MAX_ROWS, Batch
from dyemark.policy import Layer
from dyemark_detectors.scoring import ONE_OFF_THRESHOLD, score_each

PAIRS = 5
KEYS = 1000
SOURCES = ["core", "detectors", "benchmarks"]
DETECTORS = ("gradient", "mlp", "cosine")
PAPER = {
    "no prompt": "MLP 0.853 at 1B, 0.991 at 8B; cosine 0.846 at 8B",
    "paraphrased": "MLP 0.893 and cosine 0.778 at 8B",
    "lda": "0.986 at 1B, 0.998 with the prompt",
    "perplexity": "0.523 at 1B, 0.971 with the prompt",
}


def part(name: str, *arguments: Any, label: object = "") -> Any:
    return resumable("signature", f"{name}{label}", SOURCES, lambda: getattr(parts, name)(*arguments))


def run_pair(setup: Json, pair: int) -> Json:
    result: Json = {"variants": []}
    for variant in range(len(setup["layers"])):
        texts = part("write", setup, variant, pair, label=f"-{variant}-{pair}")
        result["variants"].append(part("attribute", setup, variant, pair, texts, label=f"-{variant}-{pair}"))
        if variant == 0:
            rewritten = part("rewrite", texts, label=pair)
            result["settings"] = part("compare", setup, pair, texts, rewritten, label=pair)
            result["steered"] = part("quality", texts, label=f"-steered-{pair}")
    plain = part("write", setup, None, pair, label=f"-unsteered-{pair}")
    return result | {"unsteered": part("quality", plain, label=f"-unsteered-{pair}")}


def f1(pairs: Sequence[Sequence[Json]], detector: str) -> float:
    """The mean over pairs of keys."""
    columns = (([one["side"] for one in texts], [one[detector] for one in texts]) for texts in pairs)
    return float(np.mean([f1_score(truth, chosen, average="macro") for truth, chosen in columns]))


def kl(texts: Sequence[Json]) -> float:
    measured = [one for one in texts if "kl" in one]
    return float(sum(one["kl"] for one in measured) / sum(one["tokens"] for one in measured))


def top1(setup: Json, pairs: Sequence[Sequence[Json]]) -> list[bool]:
    """Of each four texts under one key: is that key the strongest of all?"""
    keys = [key for pair in range(PAIRS) for key in parts.pair_keys(setup, Layer(**setup["layers"][0]), pair)]
    candidates = [[key] for key in keys] + [[decoy(keys[0].spec)] for _ in range(KEYS - len(keys))]
    blank, right = parts.weigh("", keys[0]), []
    for number in range(len(keys)):
        own = [one["weights"] for one in pairs[number // 2] if one["side"] == number % 2]
        for start in range(0, len(own) - 3, 4):
            weights = replace(blank, values=np.sum(own[start : start + 4], axis=0))
            scores = score_each([weights], candidates, least_z=2.5)
            right.append(scores.index(min(scores)) == number)
    return right


def decode_seconds(layer: Layer) -> dict[str, float]:
    """A step of the embedded engine, with a key of its own for each row, and with none."""
    model, batches = parts.model(), {}
    for name in "none", "mixed keys":
        batch = batches[name] = Batch(model)
        for row in range(MAX_ROWS) if name != "none" else ():
            key = decoy(layer.key_spec("", ""))
            batch.steer(row, vectors([(key, layer.delta)], model.residual.sites.width))
        batch.step([], [list(range(100 + row, 132 + row)) for row in range(MAX_ROWS)])
    steps = {name: lambda batch=batch: batch.step([100] * MAX_ROWS, []) for name, batch in batches.items()}
    return side_by_side(steps, rounds=150)


def mean_and_error(values: Sequence[float]) -> str:
    return f"{np.mean(values):.3f} ± {np.std(values) / len(values) ** 0.5:.3f}"


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(min(os.cpu_count() or 1, PAIRS), multiprocessing.get_context("spawn")) as pool:
        recognising = pool.submit(part, "recognise")
        setup = pool.submit(part, "calibrate").result()
        running = [pool.submit(run_pair, setup, pair) for pair in range(PAIRS)]
        alarms = pool.submit(part, "false_alarms", setup).result()
        pairs, recognised = [one.result() for one in running], recognising.result()
    layers = [Layer(**fields) for fields in setup["layers"]]
    variants = [[pair["variants"][number] for pair in pairs] for number in range(len(layers))]
    settings = {name: [pair["settings"][name] for pair in pairs] for name in pairs[0]["settings"]}
    texts = [one for pair in variants[0] for one in pair]
    rewritten = [one for pair in settings["paraphrased"] for one in pair]
    passed = [[one for one in pair if one["passed"]] for pair in settings["paraphrased"]]
    right, seconds = top1(setup, variants[0]), decode_seconds(layers[0])

    print_table(
        ("calibrate tried layer", "coordinates", "delta", "expected z"),
        ((at, count, f"{delta:.3g}", f"{z:.2f}") for at, count, delta, z in setup["trials"]),
    )
    two_keys = {name: {one: f1(own, one) for one in DETECTORS} for name, own in settings.items()}
    print_table(
        ("F1 of two keys, test texts", *DETECTORS, "paper"),
        ((name, *(f"{v:.3f}" for v in row.values()), PAPER.get(name, "")) for name, row in two_keys.items()),
    )
    aurocs = recognised["auroc"]
    print_table(
        ("AUROC against people", *aurocs, "paper"),
        (
            (
                name,
                *(f"{row[name]:.3f}" if name in row else "" for row in aurocs.values()),
                PAPER.get(name, ""),
            )
            for name in aurocs["no prompt"]
        ),
    )
    rows = []
    for layer, own in zip(layers, variants, strict=True):
        tested = [[one for one in pair if one["test"]] for pair in own]
        flat = [one for pair in tested for one in pair]
        z, score = mean_and_error([one["z"] for one in flat]), f"{f1(tested, 'gradient'):.3f}"
        by_key = [np.mean([t["z"] for t in pair if t["side"] == side]) for pair in tested for side in (0, 1)]
        spread = f"{min(by_key):.1f} to {max(by_key):.1f}"
        rows.append((layer.coordinates, layer.layer, layer.delta, f"{kl(flat):.4f}", z, spread, score))
    print_table(("coordinates", "layer", "delta", "KL", "z", "weakest and strongest key", "F1"), rows)
    kinds = "unsteered", "steered"
    print_table(
        ("answer quality", *kinds),
        (
            (name, *(mean_and_error([v for pair in pairs for v in pair[kind][name]]) for kind in kinds))
            for name in pairs[0]["steered"]
        ),
    )

    errors = {
        d: sum(one[d] != one["side"] for own in settings["no prompt"] for one in own) for d in DETECTORS
    }
    accused, draws = map(sum, zip(*alarms.values(), strict=True))
    share = accused / draws
    report(
        "signature",
        {
            "kl": at_most(kl(texts), 0.05, **layers[0].model_dump()),
            "two_key_f1": at_least(
                f1(variants[0], "gradient"),
                0.97,
                texts=len(texts),
                mean_tokens=np.mean([one["tokens"] for one in texts]),
                detected=np.mean([10 ** one["log10_p"] <= ONE_OFF_THRESHOLD for one in texts]),
                test_texts=two_keys,
            ),
            "errors_vs_mlp": at_most(errors["gradient"] / max(errors["mlp"], 1), 0.25, errors=errors),
            "top1_of_1000": at_least(float(np.mean(right)), 0.95, groups=len(right)),
            "false_alarms": at_most(share, 0.0125, **alarms)
            | {"target": "0.005 to 0.0125", "met": 0.005 <= share <= 0.0125},
            "self_recognition_auroc": at_least(aurocs["no prompt"]["contrast"], 0.986, **recognised),
            # A rewrite that failed a test must not flatter us, whichever way it failed.
            "paraphrased_f1": at_least(
                min(two_keys["paraphrased"]["gradient"], f1(passed, "gradient")),
                0.90,
                all_texts=two_keys["paraphrased"]["gradient"],
                passed_texts=f1(passed, "gradient"),
                **{
                    name: np.mean([one[name] for one in rewritten])
                    for name in ("passed", "changed", "similarity")
                },
            ),
            "decode_overhead": at_most(seconds["mixed keys"] / seconds["none"] - 1, 0.02, seconds=seconds),
        },
    )


if __name__ == "__main__":
    main()
