"""Really fine-tuned models, kept on disk under a digest of all that went into them."""

import hashlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import OUTPUT
from dyemark.models.causal import CausalModel
from dyemark.models.training import Example, train


def trained(
    name: str, base: str, epochs: Sequence[Sequence[Example]], every_epoch: bool = False
) -> list[Path]:
    """The folder of the last epoch's model, after those of the earlier ones if they are wanted."""
    digest = hashlib.sha256(json.dumps([base, epochs]).encode()).hexdigest()[:12]
    folder = OUTPUT / "models" / f"{name}-{digest}"
    wanted = range(1 if every_epoch else len(epochs), len(epochs) + 1)
    if not (done := folder / "done").exists():
        model = CausalModel(base)
        for epoch in train(model, epochs):
            print(f"{name}: epoch {epoch} of {len(epochs)}", file=sys.stderr, flush=True)
            if epoch in wanted:
                model.save(folder / str(epoch))
        done.touch()
    return [folder / str(epoch) for epoch in wanted]
