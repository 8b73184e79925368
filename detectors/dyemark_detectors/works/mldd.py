"""Machine Learning Direct Discrimination (TRIDENT, section 5)."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dyemark_detectors.works.metrics import NAMES, Features


class Mldd(NamedTuple):
    pipeline: Any
    threshold: float = 0.5

    @classmethod
    def fit(cls, features: Features, members: NDArray[np.bool_]) -> Self:
        forest = RandomForestClassifier(300, class_weight="balanced", random_state=0)
        return cls(make_pipeline(StandardScaler(), forest).fit(features.reshape(len(features), -1), members))

    def scores(self, features: Features) -> NDArray[np.float64]:
        """The share of trees that take each passage for a member, from its 14 features (equation 13)."""
        return np.asarray(self.pipeline.predict_proba(features.reshape(len(features), -1))[:, 1])

    @property
    def importances(self) -> dict[str, float]:
        names = [f"{model}_{name}" for model in ("reference", "suspect") for name in NAMES]
        return dict(zip(names, self.pipeline[-1].feature_importances_.tolist(), strict=True))
