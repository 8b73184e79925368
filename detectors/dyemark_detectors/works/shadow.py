"""A shadow: a model that we train on some controls ourselves, so that IMSI and MLDD have labels to fit."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from dyemark.models.causal import CausalModel
from dyemark.models.training import Example, train
from dyemark.progress import Progress, silent
from dyemark.settings import Works
from dyemark_detectors.works.excerpts import Excerpt
from dyemark_detectors.works.imsi import Imsi
from dyemark_detectors.works.metrics import Features
from dyemark_detectors.works.mldd import Mldd
from dyemark_detectors.works.reader import Reader, continued

EPOCHS = 8


class Shadow(NamedTuple):
    imsi: Imsi
    mldd: Mldd


def _observe(
    passages: Sequence[Excerpt], members: Sequence[bool], base: str, reader: Reader, progress: Progress
) -> Features:
    model = CausalModel(base)
    learned = [
        Example(model.tokenizer.encode(one.text))
        for one, member in zip(passages, members, strict=True)
        if member
    ]
    list(
        train(model, [learned] * EPOCHS, lambda _, done, total: progress("Training the shadow", done, total))
    )
    return reader.features(passages, continued(model, passages, progress))


def shadow(
    passages: Sequence[Excerpt], settings: Works, reader: Reader, folder: Path, progress: Progress = silent
) -> Shadow:
    """Every second work is a member. Only the features are kept in `folder`, since fitting them is quick."""
    works = list(dict.fromkeys(one.work for one in passages))
    members = [works.index(one.work) % 2 == 0 for one in passages]
    inputs = [
        settings.base,
        settings.encoder,
        settings.encoder_layer,
        EPOCHS,
        [(p.prefix, p.rest) for p in passages],
    ]
    saved = folder / f"{hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]}.npy"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        if not saved.exists():
            np.save(
                draft := folder / "draft.npy", _observe(passages, members, settings.base, reader, progress)
            )
            draft.replace(saved)
    features, labels = np.load(saved), np.array(members)
    return Shadow(Imsi.fit(features, labels, features[~labels]), Mldd.fit(features, labels))
