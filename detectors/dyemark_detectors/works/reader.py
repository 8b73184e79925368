"""The local models that a comparison needs: the reference, the judge of perplexity, and the encoder."""

import json
from collections.abc import Sequence

import numpy as np
from sqlalchemy import Engine

from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Sampling, complete
from dyemark.progress import Progress, silent
from dyemark.settings import Works
from dyemark.store.anchors import add_anchor_reply, find_anchor_replies
from dyemark_detectors.works.excerpts import Excerpt
from dyemark_detectors.works.metrics import NAMES, REFERENCE, SUSPECT, Features, Metrics
from dyemark_detectors.works.neural import Encoder


def continued(model: CausalModel, excerpts: Sequence[Excerpt], progress: Progress = silent) -> list[str]:
    """Greedily, for as long as the passages go on."""
    length = max((one.rest_tokens for one in excerpts), default=1)
    return complete(model, [one.prefix for one in excerpts], Sampling(length, temperature=0), progress)


class Reader:
    def __init__(self, settings: Works, database: Engine, progress: Progress = silent) -> None:
        self._base, self._database, self._progress = CausalModel(settings.base), database, progress
        self._metrics = Metrics(self._base, Encoder(settings.encoder, settings.encoder_layer))
        self._metrics_name = (
            f"{settings.base}, measured by layer {settings.encoder_layer} of {settings.encoder}"
        )

    def reference(self, excerpts: Sequence[Excerpt]) -> list[str]:
        """How the base model goes on. That is the same for every suspect, so it is kept."""
        name = f"{self._base.source}, {max((one.rest_tokens for one in excerpts), default=0)} tokens"
        known = find_anchor_replies(self._database, name, (one.prefix for one in excerpts))
        if missing := [one for one in excerpts if one.prefix not in known]:
            for one, text in zip(missing, continued(self._base, missing, self._progress), strict=True):
                known[one.prefix] = text.replace("\0", "")  # PostgreSQL stores no NUL.
                add_anchor_reply(self._database, name, one.prefix, known[one.prefix])
        return [known[one.prefix] for one in excerpts]

    def features(self, excerpts: Sequence[Excerpt], written: Sequence[str]) -> Features:
        """The reference's half is kept too, which halves the work from the second probe on."""
        keys = [json.dumps([one.prefix, one.rest]) for one in excerpts]
        known = find_anchor_replies(self._database, self._metrics_name, keys)
        old, new = ([i for i, key in enumerate(keys) if (key in known) == wanted] for wanted in (True, False))
        features = np.empty((len(keys), 2, len(NAMES)))
        if new:
            both = zip(new, self.reference([excerpts[i] for i in new]), strict=True)
            features[new] = self._metrics.measure(
                [(excerpts[i].rest, text, written[i]) for i, text in both], self._progress
            )
        for i in new:
            add_anchor_reply(
                self._database, self._metrics_name, keys[i], json.dumps(features[i, REFERENCE].tolist())
            )
        if old:
            features[old, REFERENCE] = [json.loads(known[keys[i]]) for i in old]
            features[old, SUSPECT] = self._metrics.measure(
                [(excerpts[i].rest, written[i]) for i in old], self._progress
            )[:, 0]
        return features
