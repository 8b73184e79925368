"""Which key steered a text, by a majority of its tokens: key designs 3 and 4 of Ardoin et al. (2026)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dyemark.bits import signature
from dyemark.keys import Key
from dyemark_detectors.signatures.activations import Stream

HIDDEN = 32, 32

Votes = NDArray[np.intp]


def cosine_votes(streams: Mapping[int, Stream], keys: Sequence[Key]) -> Votes:
    """Each token votes for the key whose vector is nearest to its activation."""
    units = {layer: one / np.linalg.norm(one, axis=1, keepdims=True) for layer, one in streams.items()}
    cosines = []
    for key in keys:
        assert key.spec.layer is not None
        vector = signature(key, units[key.spec.layer].shape[1])
        cosines.append(units[key.spec.layer] @ vector / np.linalg.norm(vector))
    return np.bincount(np.argmax(cosines, axis=0), minlength=len(keys))


def fit_mlp(streams: Sequence[Stream], classes: Sequence[int]) -> Any:
    """One epoch, on each token of each text. Classes are numbered from 0."""
    tokens, labels = np.concatenate(streams), np.repeat(classes, [len(stream) for stream in streams])
    scaler, network = StandardScaler(), MLPClassifier(HIDDEN, batch_size=min(64, len(labels)), random_state=0)
    network.partial_fit(scaler.fit_transform(tokens), labels, classes=np.arange(max(classes) + 1))
    del network._optimizer  # skops trusts scikit-learn's estimators, and not their optimisers
    return make_pipeline(scaler, network)


def mlp_votes(mlp: Any, stream: Stream) -> Votes:
    return np.bincount(mlp.predict(stream), minlength=len(mlp.classes_))
