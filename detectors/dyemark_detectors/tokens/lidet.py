"""LIDet as published: "Can Watermarks be Used to Detect LLM IP Infringement for Free?", section 3.3.

It takes tokens for independent trials, which they are not, so it has no false-alarm rate.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dyemark.bits import is_green, seed_words
from dyemark.findings import Finding, decide
from dyemark.keys import Key, decoy
from dyemark.marks import KeySpec
from dyemark.models.tokenizer import Tokenizer
from dyemark.transcripts import Transcript
from dyemark_detectors.prompts.ranking import entropy, priority
from dyemark_detectors.tokens.windows import text_tokens

ALPHA = {"unigram": 4.0, "kgw": 2.0}
TOKENS = 20_000
"""The paper's thresholds and sample size (section 4.1)."""

Anchors = Callable[[Sequence[str]], list[list[str]]]
"""From prompts to each anchor's reply to each (equation 1)."""


@dataclass(frozen=True)
class Trials:
    """The cell of every token of some replies, repeats included."""

    contexts: NDArray[np.uint32]
    tokens: NDArray[np.uint32]

    @classmethod
    def of(cls, replies: Sequence[Sequence[int]], spec: KeySpec, limit: int | None = None) -> "Trials":
        if spec.contextual:
            contexts = [token for reply in replies for token in reply[:-1]]
            tokens = [token for reply in replies for token in reply[1:]]
        else:
            tokens = [token for reply in replies for token in reply]
            contexts = [0] * len(tokens)
        return cls(np.array(contexts[:limit], np.uint32), np.array(tokens[:limit], np.uint32))

    def green_ratio(self, key: Key) -> float:
        if not len(self.tokens):
            return key.spec.gamma
        return float(is_green(seed_words(key.seed), key.spec.steps, self.contexts, self.tokens).mean())


def generalisability(green_ratios: Sequence[float]) -> float:
    """η, equation 3: minus the variance, over the anchors, of the green ratio of their replies."""
    return -float(np.var(green_ratios))


def plain_z(green_ratio: float, gamma: float, tokens: int) -> float:
    return (green_ratio - gamma) * math.sqrt(tokens / (gamma * (1 - gamma)))


def adaptive_threshold(anchor_ratio: float, gamma: float, tokens: int, alpha: float) -> float:
    """z_th, equation 5."""
    return plain_z(anchor_ratio, gamma, tokens) + alpha


class Lidet:
    def __init__(self, tokenizer: Tokenizer, anchors: Anchors) -> None:
        self._tokenizer = tokenizer
        self._anchors = anchors

    def rank(self, prompts: Sequence[str], key: Key) -> list[str]:
        """The prompts by falling priority. This reads the key: their replies never feed an exact test."""
        return [prompts[i] for i in _order(self._anchor_tokens(prompts), key)]

    def judge(self, transcript: Transcript, key: Key, decoys: int, **about: Any) -> Finding:
        exchanges = [exchange for exchange in transcript if exchange.reply.strip()]
        replies = [text_tokens(self._tokenizer, exchange.reply) for exchange in exchanges]
        anchors = self._anchor_tokens([exchange.prompt for exchange in exchanges])
        z, threshold, tokens = statistic(replies, anchors, key)
        verdict, reason = decide(z > threshold, tokens)
        if decoys:
            results = (statistic(replies, anchors, decoy(key.spec)) for _ in range(decoys))
            about["decoys_detected"] = sum(z > threshold for z, threshold, _ in results)
        return Finding(
            verdict=verdict,
            reason=reason,
            method="lidet",
            calibrated=False,
            key=key.spec.id,
            tokens=tokens,
            z=z,
            threshold=threshold,
            **about,
        )

    def _anchor_tokens(self, prompts: Sequence[str]) -> list[list[list[int]]]:
        return [
            [text_tokens(self._tokenizer, reply) for reply in replies] for replies in self._anchors(prompts)
        ]


def _order(anchors: Sequence[Sequence[Sequence[int]]], key: Key) -> list[int]:
    etas = [
        generalisability([Trials.of([reply], key.spec).green_ratio(key) for reply in replies])
        for replies in anchors
    ]
    return [
        int(i) for i in np.argsort(-priority([entropy(replies) for replies in anchors], etas), kind="stable")
    ]


def statistic(
    replies: Sequence[Sequence[int]],
    anchors: Sequence[Sequence[Sequence[int]]],
    key: Key,
    limit: int = TOKENS,
) -> tuple[float, float, int]:
    """z, z_th and |T|, over the replies to the prompts of highest priority, up to `limit` tokens."""
    chosen, size = [], 0
    for i in _order(anchors, key):
        if size < limit:
            chosen.append(i)
            size += len(replies[i]) - key.spec.contextual
    suspect = Trials.of([replies[i] for i in chosen], key.spec, limit)
    innocent = Trials.of([reply for i in chosen for reply in anchors[i]], key.spec)
    gamma, tokens = key.spec.gamma, len(suspect.tokens)
    threshold = adaptive_threshold(innocent.green_ratio(key), gamma, tokens, ALPHA[key.spec.scheme])
    return plain_z(suspect.green_ratio(key), gamma, tokens), threshold, tokens
