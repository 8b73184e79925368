"""LIDet as published: "Can Watermarks be Used to Detect LLM IP Infringement for Free?", section 3.3.

It takes tokens for independent trials, which they are not, so it has no false-alarm rate.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dyemark.bits import is_green, seed_words
from dyemark.findings import MIN_TOKENS, Finding, decide
from dyemark.keys import Key, decoy
from dyemark.marks import KeySpec
from dyemark.models.tokenizer import Tokenizer
from dyemark.transcripts import Transcript
from dyemark_detectors.prompts.ranking import Replies, entropy, priority
from dyemark_detectors.windows import text_tokens

ALPHA = {"words": 4.0, "unigram": 4.0, "kgw": 2.0}
TOKENS = 20_000
"""The paper's thresholds and sample size (section 4.1). `words` has the cells of `unigram`."""

Anchors = Callable[[Sequence[str]], list[list[str]]]
"""From prompts to each anchor's reply to each (equation 1)."""


class Trials:
    """Every token of some replies as one trial, repeats included."""

    def __init__(self, replies: Replies, spec: KeySpec) -> None:
        arrays = [np.array(reply, np.int64) for reply in replies]
        cells = [tokens[:-1] << 32 | tokens[1:] if spec.contextual else tokens for tokens in arrays]
        self.sizes = np.array([len(reply) for reply in cells], np.int64)
        self.starts = self.sizes.cumsum() - self.sizes
        distinct, self._index = np.unique(
            np.concatenate([np.empty(0, np.int64), *cells]), return_inverse=True
        )
        self._contexts, self._tokens = (distinct >> 32).astype(np.uint32), distinct.astype(np.uint32)

    def greens(self, key: Key) -> NDArray[np.int64]:
        """Entry i counts the green trials among the first i."""
        green = is_green(seed_words(key.seed), key.spec.steps, self._contexts, self._tokens)
        return np.append(0, green[self._index].cumsum())


def generalisability(green_ratios: NDArray[np.float64]) -> NDArray[np.float64]:
    """η, equation 3: minus the variance of the anchors' green ratios. Axes are [prompt, anchor]."""
    return np.asarray(-green_ratios.var(axis=1))


def plain_z(green_ratio: float, gamma: float, tokens: int) -> float:
    return (green_ratio - gamma) * math.sqrt(tokens / (gamma * (1 - gamma)))


def adaptive_threshold(anchor_ratio: float, gamma: float, tokens: int, alpha: float) -> float:
    """z_th, equation 5."""
    return plain_z(anchor_ratio, gamma, tokens) + alpha


class AnchorData:
    """The anchors' replies to each prompt."""

    def __init__(self, anchors: Sequence[Replies], spec: KeySpec) -> None:
        self._entropies = [entropy(replies) for replies in anchors]
        self._trials = Trials([reply for replies in anchors for reply in replies], spec)
        self._shape = (len(anchors), len(anchors[0]) if anchors else 1)
        self.sizes = self._trials.sizes.reshape(self._shape)

    def under(self, key: Key) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """The prompts by falling priority, and the green tokens of each reply."""
        running, starts = self._trials.greens(key), self._trials.starts
        greens = (running[starts + self._trials.sizes] - running[starts]).reshape(self._shape)
        etas = generalisability(greens / self.sizes.clip(1))
        return np.argsort(-priority(self._entropies, etas.tolist()), kind="stable"), greens


def statistic(
    suspect: Trials, anchors: AnchorData, key: Key, limit: int = TOKENS
) -> tuple[float, float, int]:
    """z, z_th and |T|, over the replies to the prompts of highest priority, up to `limit` tokens."""
    order, anchor_greens = anchors.under(key)
    sizes, starts = suspect.sizes[order], suspect.starts[order]
    taken = (limit - (sizes.cumsum() - sizes)).clip(0, sizes)
    running, chosen, tokens = suspect.greens(key), order[taken > 0], int(taken.sum())
    gamma, anchor_tokens = key.spec.gamma, anchors.sizes[chosen].sum()
    ratio = (running[starts + taken] - running[starts]).sum() / max(1, tokens)
    anchor_ratio = anchor_greens[chosen].sum() / anchor_tokens if anchor_tokens else gamma
    threshold = adaptive_threshold(anchor_ratio, gamma, tokens, ALPHA[key.spec.scheme])
    return float(plain_z(ratio, gamma, tokens)), float(threshold), tokens


class Lidet:
    name = "lidet"

    def __init__(self, tokenizer: Tokenizer, anchors: Anchors) -> None:
        self._tokenizer = tokenizer
        self._anchors = anchors

    def rank(self, prompts: Sequence[str], key: Key) -> list[str]:
        """The prompts by falling priority. This reads the key: their replies never feed an exact test."""
        return [prompts[i] for i in self._anchor_data(prompts, key.spec).under(key)[0]]

    def judge(self, transcript: Transcript, keys: Sequence[Key], decoys: int, **about: Any) -> Finding:
        key = keys[0]
        exchanges = [exchange for exchange in transcript if exchange.reply.strip()]
        suspect = Trials([text_tokens(self._tokenizer, exchange.reply) for exchange in exchanges], key.spec)
        anchors = self._anchor_data([exchange.prompt for exchange in exchanges], key.spec)
        z, threshold, tokens = statistic(suspect, anchors, key)
        # The z-test is an approximation, which a few tokens don't support even when it says yes.
        verdict, reason = decide(z > threshold and tokens >= MIN_TOKENS, tokens)
        if decoys:
            results = (statistic(suspect, anchors, decoy(key.spec)) for _ in range(decoys))
            about["decoys_detected"] = sum(z > threshold for z, threshold, _ in results)
        return Finding(
            verdict=verdict,
            reason=reason,
            method=self.name,
            calibrated=False,
            key=key.spec.id,
            tokens=tokens,
            z=z,
            threshold=threshold,
            **about,
        )

    def _anchor_data(self, prompts: Sequence[str], spec: KeySpec) -> AnchorData:
        replies = self._anchors(prompts)
        return AnchorData([[text_tokens(self._tokenizer, reply) for reply in row] for row in replies], spec)
