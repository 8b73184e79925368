"""Putting one student to the test."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import MODEL
from benchmarks.zoo import harvests, rival, students
from benchmarks.zoo.probing import Probed
from benchmarks.zoo.recipes import CUSTOMERS, Recipe
from dyemark.findings import Finding
from dyemark.keys import Key, decoy
from dyemark.models.causal import shared
from dyemark.policy import Layer
from dyemark.transcripts import Exchange, TranscriptFile
from dyemark_detectors import tracing
from dyemark_detectors.scoring import ONE_OFF_THRESHOLD, examine, score_each
from dyemark_detectors.signatures.gradient import GradientWeights
from dyemark_detectors.weighing import Weigher

THRESHOLD = 1e-6
DRAWS = 10_000
"""Keys for each innocent model."""
INNOCENT_TOKENS = 10_000


def _brief(finding: Finding) -> dict[str, Any]:
    growth = {point.tokens: round(point.log10_p, 2) for point in finding.growth}
    return finding.model_dump(include={"verdict", "tokens", "z", "log10_p"}) | {"growth": growth}


def _accused(transcript: Sequence[Exchange]) -> dict[str, int]:
    spec = Layer().key_spec("", harvests.teacher().tokenizer.fingerprint)
    [weighing] = harvests.weigher().weigh(transcript, [spec])
    scores = score_each(weighing.replies, ([decoy(spec)] for _ in range(DRAWS)))
    return {"draws": DRAWS, "accused": sum(one.p_value <= ONE_OFF_THRESHOLD for one in scores)}


def innocent(path: Path) -> dict[str, Any]:
    transcript = harvests.first(list(TranscriptFile(path)), INNOCENT_TOKENS)
    return _accused(transcript) | {"lidet": rival.false_accusations(list(TranscriptFile(path)), path.stem)}


def _traced(recipe: Recipe, probed: Probed) -> dict[str, Any]:
    *_, stage = probed.round(THRESHOLD)
    harvest, method, transcript = recipe.harvest, harvests.weigher(), stage.collected.transcript
    start = time.process_time()
    customers = {harvest.key(method.tokenizer.fingerprint, Layer(), n): str(n) for n in range(CUSTOMERS)}
    derived = time.process_time()
    [weighing] = method.weigh(transcript, [next(iter(customers)).spec])
    weighed = time.process_time()
    tracing.rank(weighing.replies, list(customers))
    seconds = {"scoring": time.process_time() - weighed + derived - start, "reference": weighed - derived}
    finding = tracing.trace(method, transcript, customers, ONE_OFF_THRESHOLD)
    named = [int(one.name) for one in finding.customers]
    return _brief(finding) | {"named": named, "right": named == [harvest.customer], "seconds": seconds}


def _watched(probed: Probed, keys: Sequence[Key]) -> dict[str, Any]:
    """The watcher's round, whose looks share the threshold."""
    method = harvests.weigher(probed.reference)
    for stage in probed.round(THRESHOLD):
        finding = examine(method, stage.collected.transcript, keys, stage.threshold, origin="probe")
        if finding.verdict == "detected":
            break
    return _brief(finding)


def trial(recipe: Recipe) -> dict[str, Any]:
    harvest, probed, method = recipe.harvest, Probed(recipe), harvests.weigher()
    result: dict[str, Any] = {"learned": harvests.size(students.training_set(recipe))}
    if recipe.case == "clean":
        return result | _accused(probed.elsewhere())
    keys = [key for key, _ in harvest.layers(method.tokenizer.fingerprint)][: len(harvest.marks)]
    if keys[0].spec.steers:
        method = Weigher(method.tokenizer, GradientWeights(MODEL, shared(MODEL)))
    elif harvest.temperature:
        result["kl"] = harvests.distortion(harvest)
    if recipe.case == "traced":
        return result | {"trace": _traced(recipe, probed)}
    if recipe.case == "mix20":
        return result | {"round": _watched(probed, keys)}
    if recipe.case == "lidet":
        theirs = probed.look("lidet", rival.prompts(keys[0]))
        return result | rival.race(method, probed.elsewhere(), theirs, keys[0], THRESHOLD)
    result["elsewhere"] = _brief(examine(method, probed.elsewhere(), keys, THRESHOLD, origin="probe"))
    if recipe.case == "default":
        ordinary = probed.look("audit", rival.candidates())
        result["audit"] = _brief(examine(method, ordinary, keys, THRESHOLD, origin="audit"))
        result["round"] = _watched(probed, keys)
    return result
