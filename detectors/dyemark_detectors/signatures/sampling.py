"""Texts to train the paper's classifiers on: our model's replies, steered or matched to people's."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Generation, Sampling, finish, generation
from dyemark.progress import Progress, silent
from dyemark.transcripts import Exchange
from dyemark_detectors.windows import text_tokens

MIN_TOKENS, MAX_TOKENS = 25, 256

Ask = tuple[str, Mapping[int, NDArray[np.float32]], int]
"""A prompt, the vectors to steer with, and the most tokens."""


def sample(
    model: CausalModel, asks: Sequence[Ask], seed: int, progress: Progress = silent
) -> list[Generation]:
    """At temperature 1."""
    generations = []
    for number, (prompt, vectors, most) in enumerate(asks):
        generations.append(generation(model, prompt, Sampling(most), [seed, number]))
        generations[-1].vectors = vectors
    for done, _ in enumerate(finish(model, generations), start=1):
        progress("Sampling replies", done, len(asks))
    return generations


def matched_pairs(
    model: CausalModel, people: Sequence[Exchange], seed: int, progress: Progress = silent
) -> list[tuple[str, str, str]]:
    """A prompt, our model's reply and the person's, cut to one length so that length gives nothing away."""
    tokenizer = model.tokenizer
    written = [(one.prompt, text_tokens(tokenizer, one.reply)[:MAX_TOKENS]) for one in people]
    written = [(prompt, tokens) for prompt, tokens in written if len(tokens) >= MIN_TOKENS]
    replies = sample(model, [(prompt, {}, len(tokens)) for prompt, tokens in written], seed, progress)
    pairs = []
    for (prompt, theirs), reply in zip(written, replies, strict=True):
        ours = text_tokens(tokenizer, tokenizer.decode(reply.tokens))
        if (length := min(len(ours), len(theirs))) >= MIN_TOKENS:
            pairs.append((prompt, tokenizer.decode(ours[:length]), tokenizer.decode(theirs[:length])))
    return pairs
