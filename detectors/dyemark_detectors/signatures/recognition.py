"""Our model, or a person? No key takes part, so there is no exact test. Higher scores mean our model.

`lda` and its baseline `perplexity` are key designs 2 and 3 of Ardoin et al. (2026). `contrast` adds how much
likelier our model finds the text than another model does, which is large only for its own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dyemark.models.causal import CausalModel
from dyemark.transcripts import Transcript
from dyemark_detectors.signatures.activations import activations

METHODS = ("lda", "perplexity", "contrast")
HUMANS_ACCUSED = 0.01
"""The share of the training set's human texts that each threshold lets through."""
FOLDS = 5
_DEPTHS = (0.3, 0.4, 0.5, 0.6, 0.7)

Scores = NDArray[np.float64]


class Features(NamedTuple):
    means: dict[int, NDArray[np.float64]]
    """The mean activation, by layer."""
    logprob: float
    anchor_logprob: float
    """Like `logprob`, for each of our tokens."""
    tokens: int


def middle_layers(model: CausalModel) -> list[int]:
    return sorted({int(share * model.residual.sites.depth) for share in _DEPTHS})


def features(
    model: CausalModel, anchor: CausalModel | None, transcript: Transcript, layers: Sequence[int]
) -> Features:
    sums = {layer: np.zeros(model.residual.sites.width) for layer in layers}
    logprob, tokens = 0.0, 0
    for window in activations(model, transcript, layers):
        for layer in layers:
            sums[layer] += window.streams[layer].sum(0)
        logprob, tokens = logprob + float(window.logprobs.sum()), tokens + len(window.logprobs)
    other = sum(float(one.logprobs.sum()) for one in activations(anchor, transcript, ())) if anchor else 0
    count = max(1, tokens)
    return Features({layer: sums[layer] / count for layer in layers}, logprob / count, other / count, tokens)


class Recogniser(NamedTuple):
    layer: int
    lda: Any
    blend: Any
    longest: int
    """Tokens in the longest training text. Beyond it, more text is not known to make `contrast` surer."""
    thresholds: dict[str, float]

    @classmethod
    def fit(cls, texts: Sequence[Features], ours: Sequence[bool], prompts: Sequence[str]) -> Recogniser:
        """The layer, the blend and the thresholds come from scores of prompts that the LDA had not seen."""

        def unseen(estimator: Any, inputs: Any) -> Scores:
            folds = {"groups": prompts, "cv": GroupKFold(FOLDS)}
            return np.asarray(cross_val_predict(estimator, inputs, ours, method="decision_function", **folds))

        lda = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis("lsqr", shrinkage="auto"))
        by_layer = {layer: unseen(lda, _means(texts, layer)) for layer in texts[0].means}
        layer = max(by_layer, key=lambda layer: roc_auc_score(ours, by_layer[layer]))
        blend, inputs = (
            make_pipeline(StandardScaler(), LogisticRegression(alpha=0.01)),
            _blended(texts, by_layer[layer]),
        )
        longest = max(text.tokens for text in texts)
        scores = _scores(texts, by_layer[layer], unseen(blend, inputs), longest)
        humans = ~np.array(ours, bool)
        thresholds = {
            name: float(np.quantile(values[humans], 1 - HUMANS_ACCUSED, method="higher"))
            for name, values in scores.items()
        }
        return cls(layer, lda.fit(_means(texts, layer), ours), blend.fit(inputs, ours), longest, thresholds)

    def scores(self, texts: Sequence[Features]) -> dict[str, Scores]:
        lda = self.lda.decision_function(_means(texts, self.layer))
        return _scores(texts, lda, self.blend.decision_function(_blended(texts, lda)), self.longest)


def _means(texts: Sequence[Features], layer: int) -> Scores:
    return np.array([text.means[layer] for text in texts])


def _blended(texts: Sequence[Features], lda: Scores) -> Scores:
    return np.column_stack([[(text.logprob, text.anchor_logprob) for text in texts], lda])


def _scores(texts: Sequence[Features], lda: Scores, blend: Scores, longest: int) -> dict[str, Scores]:
    sureness = np.sqrt([min(text.tokens, longest) for text in texts])
    return dict(
        zip(METHODS, (lda, np.array([text.logprob for text in texts]), blend * sureness), strict=True)
    )
