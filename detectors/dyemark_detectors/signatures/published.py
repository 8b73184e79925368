"""The detectors that read activations, as methods. None has a proven false-alarm rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dyemark.findings import Finding, decide
from dyemark.keys import SEED_BYTES, Key
from dyemark.models.causal import CausalModel
from dyemark.transcripts import Transcript
from dyemark_detectors.signatures import recognition, voting
from dyemark_detectors.signatures.activations import activations
from dyemark_detectors.signatures.classifiers import Classifiers
from dyemark_detectors.signatures.sampling import MIN_TOKENS

RIVALS = 99
"""The paper's vote always names a key. Here each key brings so many vectors that never steered anything."""


def _finding(z: float, threshold: float, tokens: int, **fields: Any) -> Finding:
    verdict, reason = decide(z > threshold and tokens >= MIN_TOKENS, tokens)
    return Finding(
        verdict=verdict, reason=reason, calibrated=False, tokens=tokens, z=z, threshold=threshold, **fields
    )


def _election(votes: voting.Votes, ours: Sequence[str], **fields: Any) -> Finding:
    """The last votes are for `ours`. The score is the best one's share, and the threshold the runner-up's."""
    shares = votes / (votes.sum() or 1)
    best = int(shares[-len(ours) :].argmax())
    others = np.delete(shares, best - len(ours))
    return _finding(shares[best - len(ours)], others.max(), int(votes.sum()), key=ours[best], **fields)


@dataclass(frozen=True)
class Recognition:
    name: str
    reference: str
    model: CausalModel
    anchor: CausalModel | None
    classifiers: Classifiers

    def judge(self, transcript: Transcript, keys: Sequence[Key], decoys: int, **about: Any) -> Finding:
        recogniser = self.classifiers.recogniser
        text = recognition.features(self.model, self.anchor, transcript, [recogniser.layer])
        score, threshold = recogniser.scores([text])[self.name][0], recogniser.thresholds[self.name]
        return _finding(
            score, threshold, text.tokens, method=self.name, key="", reference=self.reference, **about
        )


@dataclass(frozen=True)
class Cosine:
    reference: str
    model: CausalModel

    def judge(self, transcript: Transcript, keys: Sequence[Key], decoys: int, **about: Any) -> Finding:
        rivals = [Key(key.spec, n.to_bytes(SEED_BYTES)) for n, key in enumerate([*keys] * RIVALS)]
        layers = {key.spec.layer for key in keys if key.spec.layer is not None}
        votes = np.zeros(len(rivals) + len(keys), np.intp)
        for window in activations(self.model, transcript, layers):
            votes += voting.cosine_votes(window.streams, [*rivals, *keys])
        return _election(
            votes, [key.spec.id for key in keys], method="cosine", reference=self.reference, **about
        )


@dataclass(frozen=True)
class Mlp:
    reference: str
    model: CausalModel
    classifiers: Classifiers

    def judge(self, transcript: Transcript, keys: Sequence[Key], decoys: int, **about: Any) -> Finding:
        fitted = self.classifiers
        votes = np.zeros(len(fitted.classes), np.intp)
        for window in activations(self.model, transcript, [fitted.mlp_layer]):
            votes += voting.mlp_votes(fitted.mlp, window.streams[fitted.mlp_layer])
        return _election(votes, fitted.classes[1:], method="mlp", reference=self.reference, **about)
