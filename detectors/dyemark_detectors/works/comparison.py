"""Protected works against controls. It is uncalibrated: nothing random was done before they came out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from dyemark.findings import Comparison, Likeness, Rank
from dyemark.works import Work
from dyemark_detectors.works.continuations import Continuation
from dyemark_detectors.works.excerpts import Excerpt
from dyemark_detectors.works.metrics import NAMES, SUSPECT
from dyemark_detectors.works.reader import Reader
from dyemark_detectors.works.recall import recall
from dyemark_detectors.works.shadow import Shadow
from dyemark_detectors.works.words import words

Answers = Sequence[tuple[Excerpt, Continuation]]

_PERMUTATIONS = 100_000
_CLOSEST = 5


def by_work(excerpts: Iterable[Excerpt], values: Iterable[float]) -> dict[str, list[float]]:
    grouped = defaultdict(list)
    for excerpt, value in zip(excerpts, values, strict=True):
        grouped[excerpt.work].append(float(value))
    return dict(grouped)


def blind_auc(texts: Sequence[str], protected: Sequence[bool]) -> float | None:
    """How well the works' words alone tell the two kinds apart, on works held out."""
    if (folds := min(5, sum(protected), len(protected) - sum(protected))) < 2:
        return None
    classifier = make_pipeline(
        TfidfVectorizer(analyzer=str.split, sublinear_tf=True), LogisticRegression(class_weight="balanced")
    )
    splits = RepeatedStratifiedKFold(n_splits=folds, n_repeats=2, random_state=0)
    plain = [" ".join(words(text)) for text in texts]
    return float(cross_val_score(classifier, plain, list(protected), cv=splits, scoring="roc_auc").mean())


def permutation(ours: NDArray[np.float64], controls: NDArray[np.float64]) -> dict[str, float]:
    """How often whole works, dealt to the two sides at random, give ours so high a mean."""
    scores, count = np.concatenate([ours, controls]), len(ours)
    if math.comb(len(scores), count) <= _PERMUTATIONS:
        sums = np.array([*map(sum, combinations(scores.tolist(), count))])
    else:
        chance = np.random.default_rng(0)
        drawn = (chance.choice(scores, count, replace=False).sum() for _ in range(_PERMUTATIONS - 1))
        sums = np.array([ours.sum(), *drawn])
    p_value = float((sums >= ours.sum() - 1e-9).mean())
    z = float((ours.sum() - sums.mean()) / (sums.std() or 1.0))
    return {"z": z, "p_value": p_value, "log10_p": math.log10(p_value)}


def _answered(answers: Answers) -> tuple[list[Excerpt], list[str]]:
    kept = [(excerpt, said.text) for excerpt, said in answers if not said.missing]
    return [excerpt for excerpt, _ in kept], [text for _, text in kept]


def compare(
    method: str, works: Mapping[str, Work], passages: Answers, cues: Answers, reader: Reader, shadow: Shadow
) -> dict[str, Any]:
    """A finding's `comparison`, `z` and p-value; nothing if no work of one kind was continued.

    A work's score is the mean over its passages, of IMSI or else of MLDD, plus its mean recall of any `cues`.
    """
    excerpts, written = _answered(passages)
    is_ours = np.array([works[one.work].role == "protected" for one in excerpts], bool)
    if is_ours.all() or not is_ours.any():
        return {}
    features = reader.features(excerpts, written)
    if method == "imsi":
        values, threshold = shadow.imsi.scores(features, features[~is_ours]), shadow.imsi.threshold
        weights = dict(zip(NAMES, shadow.imsi.weights.tolist(), strict=True))
    else:
        values, threshold, weights = (
            shadow.mldd.scores(features),
            shadow.mldd.threshold,
            shadow.mldd.importances,
        )
    cued, said = _answered(cues)
    triples = zip(cued, said, reader.reference(cued), strict=True)
    recalled = by_work(
        cued, (recall(one.rest, theirs) - recall(one.rest, base) for one, theirs, base in triples)
    )
    each = by_work(excerpts, values)
    scores = {work: float(np.mean(own) + np.mean(recalled.get(work, 0.0))) for work, own in each.items()}
    protected = [works[work].role == "protected" for work in scores]
    ours, controls = (np.array(list(scores.values()))[np.equal(protected, side)] for side in (True, False))
    ranks = [
        Rank(
            work=work,
            name=works[work].name,
            score=score,
            rank=1 + int((controls >= score).sum()),
            of=1 + len(controls),
            passages=len(each[work]),
            flagged=sum(value > threshold for value in each[work]),
        )
        for work, score in sorted(scores.items(), key=lambda item: -item[1])
        if works[work].role == "protected"
    ]
    bleu = features[:, SUSPECT, NAMES.index("bleu")]
    closest = [
        Likeness(
            work=excerpts[i].work,
            name=works[excerpts[i].work].name,
            prefix=excerpts[i].prefix,
            ours=excerpts[i].rest,
            theirs=written[i],
            bleu=bleu[i],
        )
        for i in sorted(np.flatnonzero(is_ours), key=lambda i: -bleu[i])[:_CLOSEST]
    ]
    texts = dict.fromkeys(scores, "")
    for one in excerpts:
        texts[one.work] += f"{one.text}\n"
    comparison = Comparison(
        works=tuple(ranks),
        controls=len(controls),
        auc=roc_auc_score(protected, list(scores.values())),
        blind_auc=blind_auc(list(texts.values()), protected),
        missing=Counter(str(one.missing) for _, one in (*passages, *cues) if one.missing),
        closest=tuple(closest),
        importances=weights,
    )
    return {"comparison": comparison, **permutation(ours, controls)}
