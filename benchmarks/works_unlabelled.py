"""The product's shadow, comparison and sealed test, on suspects that are sampled directly."""

import random
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import kstest

from benchmarks import works_light
from benchmarks.harness import OUTPUT
from benchmarks.works_corpus import (
    SETTINGS,
    development,
    passages,
    stories,
    tokenizer,
    transfer_model,
    transfer_passages,
)
from benchmarks.works_paper import quality
from dyemark.findings import now
from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Generation, Sampling, finish
from dyemark.store import open_database
from dyemark.transcripts import Reply
from dyemark.works import Work
from dyemark_detectors.client import ALTERNATIVES
from dyemark_detectors.works import leanings, recall, sealed
from dyemark_detectors.works.comparison import blind_auc, by_work, compare
from dyemark_detectors.works.continuations import Continuation
from dyemark_detectors.works.excerpts import Excerpt, cut
from dyemark_detectors.works.reader import Reader, continued
from dyemark_detectors.works.selection import SHADOW_WORKS
from dyemark_detectors.works.shadow import shadow

PAIRS = (50, 100, 200, 300)


def _judge(folder: Path, members: list[Excerpt], others: list[Excerpt]) -> dict[str, Any]:
    """Members stand for the protected works, and the others for controls."""
    reader = Reader(SETTINGS, open_database(OUTPUT / "models" / "reference.db"))
    fitted = shadow(passages(development()[:SHADOW_WORKS]), SETTINGS, reader, OUTPUT / "models" / "shadow")
    every, model = members + others, CausalModel(str(folder))
    cues = [cue for one in every for cue in recall.cues(one, tokenizer(SETTINGS.base))]
    written, cued = continued(model, every), continued(model, cues)
    features = reader.features(every, written)
    reader.features = lambda *_: features
    works = {
        one.work: Work(
            id=one.work, name=one.work, role="protected" if one in members else "control", tokens=0
        )
        for one in every
    }
    answers = [
        list(zip(asked, map(Continuation, said), strict=True))
        for asked, said in ((every, written), (cues, cued))
    ]
    is_member = np.arange(len(every)) < len(members)
    scores = {
        "IMSI": fitted.imsi.scores(features, features[~is_member]),
        "MLDD": fitted.mldd.scores(features),
    }
    sides = [work.role == "protected" for work in works.values()]
    found = compare("works", works, *answers, reader, fitted)
    ranks = found["comparison"].works
    return {
        "by passage": {name: quality(is_member, values) for name, values in scores.items()},
        "by work": {
            name: quality(sides, [*map(np.mean, by_work(every, values).values())])
            for name, values in scores.items()
        },
        "auc": found["comparison"].auc,
        "tpr_at_5_fpr": float(np.mean([one.rank - 1 <= 0.05 * (one.of - 1) for one in ranks])),
        "fpr_at_95_tpr": float(
            np.quantile([(one.rank - 1) / (one.of - 1) for one in ranks], 0.95, method="inverted_cdf")
        ),
        "blind_auc": found["comparison"].blind_auc,
        "p_value": found["p_value"],
    }


def transfer() -> dict[str, Any]:
    return _judge(transfer_model(), *transfer_passages())


def light() -> dict[str, Any]:
    """The probe would withhold these, since they are sealed; here one training run serves both tests."""
    cutter = tokenizer(SETTINGS.base)
    sides = (
        [one for name in side for one in cut(name, works_light.sealed_story(name).text, cutter, 128, 0.1)[:8]]
        for side in works_light.sides()
    )
    return _judge(works_light.models()[-1], *sides)


def blind(draws: int = 100) -> list[float]:
    chance, names = random.Random(0), list(stories())[len(development()) :]
    sides = [True] * works_light.A_SIDE + [False] * works_light.A_SIDE
    return [
        blind_auc([stories()[name] for name in chance.sample(names, len(sides))], sides) for _ in range(draws)
    ]


def _ask(model: CausalModel, prefixes: list[str]) -> list[Reply]:
    sampling, chance, tops = Sampling(leanings.REPLY_TOKENS, temperature=0), np.random.default_rng(0), {}
    asked = [Generation(model.tokenizer.encode(prefix), sampling, chance) for prefix in prefixes]

    def note_first(logits: Any, generations: Any) -> None:
        for row, one in zip(logits, generations, strict=True):
            if not one.tokens:
                tops[one] = {
                    model.tokenizer.decode([t]): float(row[t]) for t in np.argsort(row)[-ALTERNATIVES:]
                }

    list(finish(model, asked, note_first))
    common = {"outcome": "answered", "raw": "", "asked_at": now(), "answered_at": now()}
    return [
        Reply(prompt=prefix, text=model.tokenizer.decode(one.tokens), alternatives=tops[one], **common)
        for prefix, one in zip(prefixes, asked, strict=True)
    ]


def _sealed(folder: Path, names: list[str], decoys: int = 0) -> dict[str, Any]:
    own = {one.key.spec.id: one for one in map(works_light.sealed_story, names)}
    questions = leanings.questions({name: one.twins for name, one in own.items()}, SETTINGS.pairs)
    replies, keys = (
        _ask(CausalModel(str(folder)), [one.prefix for one in questions]),
        {n: one.key for n, one in own.items()},
    )
    result: dict[str, Any] = {"pairs": len(questions)}
    for kind, given in {
        "logprobs": replies,
        "text": [r.model_copy(update={"alternatives": None}) for r in replies],
    }.items():
        asked = list(zip(questions, given, strict=True))
        result[kind] = [
            sealed.judge(asked[:count], keys, 1e-6, origin="drill").log10_p for count in (*PAIRS, None)
        ]
        if decoys:
            chances = np.array(sealed.judge(asked, keys, 1e-6, decoys, origin="drill").decoy_p_values)
            result[f"{kind} decoys"] = {
                f"at {level}": float((chances <= level).mean()) for level in (0.001, 0.01, 0.1, 0.5)
            } | {"ks_distance": float(kstest(chances, "uniform").statistic)}
    return result


def seals() -> dict[str, Any]:
    (members, others), folders = works_light.sides(), works_light.models()
    curve = {
        f"{n} epochs": _sealed(folder, members, 5000 * (folder == folders[-1]))
        for n, folder in enumerate(folders, start=1)
    }
    return curve | {"never trained on": _sealed(folders[-1], others)}
