"""TRIDENT's seven metrics of a continuation, in three dimensions (section 3.3)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dyemark.models.causal import CausalModel
from dyemark.progress import Progress, silent
from dyemark_detectors.works.lexical import Truth
from dyemark_detectors.works.neural import Encoder, Judge, bertscore

DIMENSIONS = {
    "surface": ("bleu", "rouge"),
    "semantic": ("meteor", "bertscore", "perplexity"),
    "quality": ("ttr", "distinct"),
}
NAMES = tuple(name for names in DIMENSIONS.values() for name in names)
REFERENCE, SUSPECT = 0, 1

Features = NDArray[np.float64]
"""[passage, model, metric], the reference model first."""

_PASSAGES_AT_ONCE = 64


class Metrics:
    def __init__(self, judge: CausalModel, encoder: Encoder) -> None:
        """`judge` scores perplexity. It is the same local model for every continuation."""
        self._judge, self._encoder = Judge(judge), encoder

    def measure(self, rows: Sequence[Sequence[str]], progress: Progress = silent) -> Features:
        """Each row is a passage's own continuation, and then each model's."""
        features = []
        for start in range(0, len(rows), _PASSAGES_AT_ONCE):
            some = rows[start : start + _PASSAGES_AT_ONCE]
            written = list(dict.fromkeys(text for row in some for text in row[1:]))
            texts = list(dict.fromkeys(text for row in some for text in row))
            fluency = dict(zip(written, self._judge.perplexities(written), strict=True))
            vectors = dict(zip(texts, self._encoder.embed(texts), strict=True))
            for own, *others in some:
                truth = Truth(own)
                values = [
                    truth.compare(text)
                    | {"bertscore": bertscore(vectors[own], vectors[text]), "perplexity": fluency[text]}
                    for text in others
                ]
                features.append([[one[name] for name in NAMES] for one in values])
            progress("Measuring passages", len(features), len(rows))
        return np.array(features)
