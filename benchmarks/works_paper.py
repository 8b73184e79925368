"""TRIDENT in its own setting: a reference and a target that are fine-tuned from one base, with labels."""

from functools import cache
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from benchmarks.works_baselines import Baselines
from benchmarks.works_corpus import SETTINGS, papers_models, papers_split, passages
from dyemark.models.causal import CausalModel
from dyemark_detectors.works.imsi import Imsi
from dyemark_detectors.works.metrics import Metrics
from dyemark_detectors.works.mldd import Mldd
from dyemark_detectors.works.neural import Encoder
from dyemark_detectors.works.reader import continued

LENGTHS, RATIOS, SAMPLE_SIZES = (256, 512, 1024), (0.25, 0.5, 0.75), (8, 16, 32, 64)
ABLATED_WORKS = 10
"""A side, of those that are tested, in the ablation of length."""


def quality(members: Any, scores: Any) -> dict[str, float]:
    false, true, _ = roc_curve(members, scores, drop_intermediate=False)
    return {
        "auc": float(roc_auc_score(members, scores)),
        "fpr_at_95_tpr": float(false[true >= 0.95].min()),
        "tpr_at_5_fpr": float(true[false <= 0.05].max()),
    }


@cache
def metrics() -> Metrics:
    return Metrics(CausalModel(SETTINGS.base), Encoder(SETTINGS.encoder, SETTINGS.encoder_layer))


def _groups(length: int, ratio: float) -> dict[str, list[Any]]:
    """All passages in the paper's setting; in an ablation, one or two of each work."""
    step = 1 if (length, ratio) == (128, 0.1) else 4
    most = None if length == 128 else ABLATED_WORKS
    return {group: passages(names[:most], length, ratio, step) for group, names in papers_split().items()}


def _labelled(groups: dict[str, Any], members: str, others: str) -> tuple[Any, Any]:
    return np.concatenate([groups[members], groups[others]]), np.repeat(
        [True, False], [len(groups[members]), len(groups[others])]
    )


def trident(length: int = 128, ratio: float = 0.1) -> dict[str, Any]:
    groups = _groups(length, ratio)
    every = [one for group in groups.values() for one in group]
    written = [continued(CausalModel(str(folder)), every) for folder in papers_models()]
    measured = metrics().measure(list(zip((one.rest for one in every), *written, strict=True)))
    features = dict(
        zip(groups, np.split(measured, np.cumsum([len(g) for g in groups.values()])[:-1]), strict=True)
    )
    (fit, known), (test, members) = (
        _labelled(features, "fit members", "fit others"),
        _labelled(features, "members", "others"),
    )

    def fitted(rows: Any) -> dict[str, Any]:
        imsi, mldd = Imsi.fit(fit[rows], known[rows], features["public"]), Mldd.fit(fit[rows], known[rows])
        scores = imsi.scores(test, features["public"])
        return {
            "IMSI": quality(members, scores)
            | {"accuracy": float(((scores > imsi.threshold) == members).mean())},
            "MLDD": quality(members, mldd.scores(test)) | {"importances": mldd.importances},
        }

    chance = np.random.default_rng(0)
    sizes = {
        size: fitted(
            np.concatenate(
                [
                    chance.choice(np.flatnonzero(known == side), size // 2, replace=False)
                    for side in (True, False)
                ]
            )
        )
        for size in SAMPLE_SIZES
        if (length, ratio) == (128, 0.1)
    }
    return {"methods": fitted(slice(None)), "sizes": sizes, "fitted": len(fit), "tested": len(test)}


def baselines(length: int = 128) -> dict[str, Any]:
    tested, members = _labelled(_groups(length, 0.1), "members", "others")
    scores = Baselines(CausalModel(str(papers_models()[1]))).scores([one.text for one in tested])
    return {name: quality(members, values) for name, values in scores.items()}
