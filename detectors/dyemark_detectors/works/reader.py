"""The local models that a comparison needs: the reference, the judge of perplexity, and the encoder."""

from collections.abc import Sequence

from sqlalchemy import Engine

from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Sampling, complete
from dyemark.progress import Progress, silent
from dyemark.settings import Works
from dyemark.store.anchors import add_anchor_reply, find_anchor_replies
from dyemark_detectors.works.excerpts import Excerpt
from dyemark_detectors.works.metrics import Features, Metrics
from dyemark_detectors.works.neural import Encoder


def continued(model: CausalModel, excerpts: Sequence[Excerpt], progress: Progress = silent) -> list[str]:
    """Greedily, for as long as the passages go on."""
    length = max((one.rest_tokens for one in excerpts), default=1)
    return complete(model, [one.prefix for one in excerpts], Sampling(length, temperature=0), progress)


class Reader:
    def __init__(self, settings: Works, database: Engine, progress: Progress = silent) -> None:
        self._base, self._database, self._progress = CausalModel(settings.base), database, progress
        self.metrics = Metrics(self._base, Encoder(settings.encoder, settings.encoder_layer))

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
        rows = list(zip((one.rest for one in excerpts), self.reference(excerpts), written, strict=True))
        return self.metrics.measure(rows, self._progress)
