"""A text as the unsteered model sees it, a window at a time."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dyemark.models.causal import CausalModel
from dyemark.transcripts import Transcript
from dyemark_detectors.windows import REPLY, windows

Stream = NDArray[np.float32]
"""[token, coordinate]"""


class Activations(NamedTuple):
    """Of a window's reply tokens."""

    streams: dict[int, Stream]
    """By layer."""
    logprobs: NDArray[np.float32]


def activations(model: CausalModel, transcript: Transcript, layers: Collection[int]) -> Iterator[Activations]:
    for window in windows(transcript, model.tokenizer, model.tokenizer.frame):
        if len(places := np.flatnonzero(window.roles >= REPLY)):
            with model.reading(layers) as streams:
                logprobs = model.logprobs(window.tokens.tolist(), len(window.tokens) - int(places[0])).numpy()
            yield Activations(
                {layer: stream[places] for layer, stream in streams.items()},
                logprobs[places - places[0], window.tokens[places]],
            )
