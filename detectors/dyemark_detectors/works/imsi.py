"""Integrated-Metrics Statistical Inference (TRIDENT, section 4)."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from dyemark_detectors.works.metrics import DIMENSIONS, NAMES, REFERENCE, SUSPECT, Features

Floats = NDArray[np.float64]


def _component(columns: Floats) -> Floats:
    """The first principal component, with absolute values that sum to 1.

    Its sign is arbitrary, so it is turned to rise with the first column, which rises with memory.
    """
    vector: Floats = np.linalg.svd(columns - columns.mean(0), full_matrices=False)[2][0]
    return vector * ((-1 if vector[0] < 0 else 1) / float(np.abs(vector).sum()))


class Imsi(NamedTuple):
    scales: Floats
    weights: Floats
    """For each standardised metric: its weight in its dimension, times the dimension's (equation 8)."""
    threshold: float

    @classmethod
    def fit(cls, features: Features, members: NDArray[np.bool_], public: Features) -> Self:
        rows = features.reshape(-1, len(NAMES))
        scales = np.where(rows.std(0) > 0, rows.std(0), 1.0)
        standard = (rows - rows.mean(0)) / scales
        groups = [standard[:, [NAMES.index(name) for name in names]] for names in DIMENSIONS.values()]
        inner = [_component(group) for group in groups]
        outer = _component(np.column_stack([group @ own for group, own in zip(groups, inner, strict=True)]))
        draft = cls(scales, np.concatenate([w * own for w, own in zip(outer, inner, strict=True)]), 0.0)
        scores = draft.scores(features, public)
        false, true, cuts = roc_curve(members, scores)
        # Youden's index (equation 11). Any value in the gap below that cut is as good; take the middle.
        cut = min(cuts[np.argmax(true - false)], scores.max())
        return draft._replace(threshold=float(cut + scores[scores < cut].max(initial=scores.min())) / 2)

    def _gaps(self, features: Features) -> Floats:
        return np.asarray((features[:, SUSPECT] - features[:, REFERENCE]) / self.scales @ self.weights)

    def scores(self, features: Features, public: Features) -> Floats:
        """Each passage's difference in differences (equations 9 and 10)."""
        return self._gaps(features) - float(self._gaps(public).mean())
