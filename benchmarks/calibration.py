"""How often innocent models are accused at a nominal 1%, under keys that they can't have seen."""

from functools import partial
from itertools import islice
from pathlib import Path
from statistics import NormalDist

import numpy as np

from benchmarks.harness import (
    MODEL,
    at_least,
    at_most,
    innocent_transcripts,
    print_table,
    report,
    resumable,
)
from dyemark.keys import decoy
from dyemark.marks import KeySpec
from dyemark.models.tokenizer import Tokenizer
from dyemark.transcripts import TranscriptFile
from dyemark_detectors.reference import LocalReference
from dyemark_detectors.scoring import score_each
from dyemark_detectors.tokens import lidet
from dyemark_detectors.tokens.weights import TokenWeights
from dyemark_detectors.weighing import Weigher
from dyemark_detectors.windows import text_tokens

SCHEMES = ("words", "unigram", "kgw")
DECOYS = 2000
LENGTHS = (1000, 20_000)
LEVEL = 0.01
LIDET_CANDIDATES = 120
"""LIDet chooses among this many prompts, whose replies hold over 20,000 tokens."""

OURS = ("residual", "counts")
COLUMNS = (*OURS, "plain z", "LIDet", "LIDet, own alpha")


def accusations(
    path: Path, anchors: list[Path], reference: LocalReference, tokenizer: Tokenizer
) -> dict[str, int]:
    """By "scheme/length/method": under how many keys this model is accused."""
    specs = [KeySpec(id="", scheme=name, tokenizer=tokenizer.fingerprint) for name in SCHEMES]
    keys = {spec: [decoy(spec) for _ in range(DECOYS)] for spec in specs}
    accused = {}
    for method in (
        Weigher(tokenizer, TokenWeights(tokenizer, reference)),
        Weigher(tokenizer, TokenWeights(tokenizer)),
    ):
        for weighing in islice(method.weigh(TranscriptFile(path), specs, LENGTHS), len(LENGTHS)):
            for weights in weighing.replies:
                scores = score_each([weights], ([key] for key in keys[weights.spec]))
                row = f"{weights.spec.scheme}/{weighing.tokens}/{method.name}"
                accused[row] = sum(score.p_value <= LEVEL for score in scores)

    prompts = [exchange.prompt for exchange in islice(TranscriptFile(path), LIDET_CANDIDATES)]
    own, *others = (
        [text_tokens(tokenizer, replies[prompt]) for prompt in prompts]
        for replies in ({e.prompt: e.reply for e in TranscriptFile(file)} for file in (path, *anchors))
    )
    critical = NormalDist().inv_cdf(1 - LEVEL)
    for spec in specs:
        trials, data = lidet.Trials(own, spec), lidet.AnchorData(list(zip(*others, strict=True)), spec)
        greens = np.array([trials.greens(key)[list(LENGTHS)] for key in keys[spec]])
        for length, green in zip(LENGTHS, greens.T, strict=True):
            z, threshold, _ = np.array([lidet.statistic(trials, data, key, length) for key in keys[spec]]).T
            row = f"{spec.scheme}/{length}"
            accused[f"{row}/plain z"] = int(
                (lidet.plain_z(green / length, spec.gamma, length) > critical).sum()
            )
            accused[f"{row}/LIDet"] = int((z > threshold - lidet.ALPHA[spec.scheme] + critical).sum())
            accused[f"{row}/LIDet, own alpha"] = int((z > threshold).sum())
    return accused


def main() -> None:
    paths, tokenizer = innocent_transcripts(), Tokenizer(MODEL)
    reference = LocalReference(MODEL, tokenizer)
    results = []
    for number, path in enumerate(paths):
        anchors = [paths[(number + offset) % len(paths)] for offset in (len(paths) // 3, -len(paths) // 3)]
        run = partial(accusations, path, anchors, reference, tokenizer)
        results.append(resumable("calibration", path.stem, ["core", "detectors"], run))

    draws = DECOYS * len(paths)
    shares = {row: sum(result[row] for result in results) / draws for row in results[0]}
    cases = [f"{scheme}/{length}" for scheme in SCHEMES for length in LENGTHS]
    print_table(("accused", *COLUMNS), ((c, *(f"{shares[f'{c}/{m}']:.2%}" for m in COLUMNS)) for c in cases))
    ours = [shares[f"{case}/{method}"] for case in cases for method in OURS]
    report(
        "calibration",
        {
            "false_alarms_most": at_most(max(ours), 0.0125, draws=draws, shares=shares),
            "false_alarms_least": at_least(min(ours), 0.005),
        },
    )


if __name__ == "__main__":
    main()
