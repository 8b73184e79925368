"""Which prompts bring out varied tokens, alike across models: LIDet's equations 2 and 4, and a keyless η."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Replies = Sequence[Sequence[int]]
"""Each anchor's reply to one prompt, as tokens."""


def entropy(replies: Replies) -> float:
    """H, equation 2: the entropy of the token frequencies in a reply, averaged over the anchors."""
    shares = [np.unique(reply, return_counts=True)[1] / max(1, len(reply)) for reply in replies]
    return float(np.mean([-(share * np.log(share)).sum() for share in shares]))


def keyless_generalisability(replies: Replies) -> float:
    """η of equation 3 averaged over all unigram keys, up to the factor γ(1 − γ).

    A green ratio is Σ f·b over a reply's token frequencies f, and the bits b are independent, so the mean of
    its variance over the anchors is γ(1 − γ) Σ Var(f).
    """
    counts = [Counter(reply) for reply in replies]
    tokens = sorted(set().union(*counts))
    frequencies = [[count[token] / max(1, count.total()) for token in tokens] for count in counts]
    return -float(np.var(frequencies, axis=0).sum())


def priority(entropies: Sequence[float], etas: Sequence[float]) -> NDArray[np.float64]:
    """v, equation 4: H and η, each scaled to run from 0 to 1, and added."""
    total = np.zeros(len(entropies))
    for values in np.array(entropies), np.array(etas):
        if len(values) and (spread := np.ptp(values)) > 0:
            total += (values - values.min()) / spread
    return total


def keyless_priority(anchors: Sequence[Replies]) -> NDArray[np.float64]:
    return priority([entropy(r) for r in anchors], [keyless_generalisability(r) for r in anchors])
