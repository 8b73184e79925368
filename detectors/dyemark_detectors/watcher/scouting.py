"""Where does a suspect write most like our model? That is where it is likeliest to have learned from it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from dyemark.models.tokenizer import Tokenizer
from dyemark.transcripts import Transcript
from dyemark_detectors.prompts.pools import Pool
from dyemark_detectors.reference import Reference
from dyemark_detectors.windows import REPLY, windows


def likeness(
    transcript: Transcript, domains: Mapping[str, str], tokenizer: Tokenizer, reference: Reference
) -> dict[str, float]:
    """By the prompts' `domains`: our model's chance of the tokens written, over that of its own samples.

    It is about 1 for our model itself, in a predictable domain as in an open one.
    """
    written: dict[str, float] = defaultdict(float)
    expected: dict[str, float] = defaultdict(float)
    for exchange in transcript:
        for window in windows([exchange], tokenizer, tokenizer.frame):
            candidates, logprobs = reference.top_logprobs(window.tokens.tolist())
            at = np.flatnonzero(window.roles == REPLY)
            chances = np.exp(logprobs[at - 1], dtype=np.float64)
            written[domains[exchange.prompt]] += chances[candidates[at - 1] == window.tokens[at, None]].sum()
            expected[domains[exchange.prompt]] += (chances**2).sum()
    return {domain: float(written[domain] / total) for domain, total in expected.items() if total}


def rank(
    transcript: Transcript, names: Sequence[str], pool: Pool, tokenizer: Tokenizer, reference: Reference
) -> dict[str, float]:
    """These domains with their likeness, the highest first."""
    alike = likeness(transcript, pool.domains, tokenizer, reference)
    return dict(sorted(((name, alike.get(name, 0.0)) for name in names), key=lambda one: -one[1]))
