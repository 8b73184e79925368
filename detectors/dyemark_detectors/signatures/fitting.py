"""`fit`: train the paper's classifiers on our model's own replies, and test them on prompts held out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from dyemark.bits import vectors
from dyemark.errors import InputError
from dyemark.keys import Key
from dyemark.models.causal import CausalModel
from dyemark.progress import Progress
from dyemark.transcripts import Exchange
from dyemark_detectors.signatures import recognition, sampling, voting
from dyemark_detectors.signatures.activations import Stream, activations

LEAST_PROMPTS = 10
_LEAST_ANSWERED = recognition.FOLDS + 1
"""A prompt for each fold, and one held out. The rest are spare, since a sampled reply can end early."""
STEERED_TOKENS = 128

Variant = Sequence[tuple[Key, float]]
"""The steering keys of one way in which the model is served, each with its δ."""


def held_out(prompts: Sequence[str]) -> set[str]:
    """A fifth of the distinct prompts."""
    distinct = sorted(set(prompts))
    return {distinct[i] for i in np.random.default_rng(0).permutation(len(distinct))[: len(distinct) // 5]}


def fit_recogniser(
    model: CausalModel, anchor: CausalModel, people: Sequence[Exchange], progress: Progress
) -> tuple[recognition.Recogniser, dict[str, float], int]:
    """With each method's AUROC, and the number of texts behind it."""
    pairs = sampling.matched_pairs(model, people, 0, progress)
    prompts = np.array([prompt for prompt, _, _ in pairs for _ in range(2)], object)
    if (answered := len(set(prompts))) < _LEAST_ANSWERED:
        raise InputError(
            f"our model answered only {answered} prompt(s) with {sampling.MIN_TOKENS} tokens or more; "
            "give more prompts, or ones that ask for longer replies"
        )
    layers, read = recognition.middle_layers(model), []
    for text in (text for _, *both in pairs for text in both):
        read.append(recognition.features(model, anchor, [Exchange(prompt="", reply=text)], layers))
        progress("Reading activations", len(read), len(prompts))
    ours, unseen = np.tile([True, False], len(pairs)), held_out(prompts.tolist())
    train, test = ([i for i, one in enumerate(prompts) if (one in unseen) == kept] for kept in (False, True))
    recogniser = recognition.Recogniser.fit(
        [read[i] for i in train], ours[train].tolist(), prompts[train].tolist()
    )
    scores = recogniser.scores([read[i] for i in test])
    return (
        recogniser,
        {name: float(roc_auc_score(ours[test], own)) for name, own in scores.items()},
        len(test),
    )


def fit_attributor(
    model: CausalModel, prompts: Sequence[str], variants: Sequence[Variant], layer: int, progress: Progress
) -> tuple[Any, float]:
    """The MLP that tells the variants apart, and its F1."""
    steering = [vectors(variant, model.residual.sites.width) for variant in variants]
    asks = [(prompt, own, STEERED_TOKENS) for prompt in dict.fromkeys(prompts) for own in steering]
    unseen = held_out(prompts)
    train: list[tuple[Stream, int]] = []
    test: list[tuple[Stream, int]] = []
    for number, reply in enumerate(sampling.sample(model, asks, 1, progress)):
        text = [Exchange(prompt="", reply=model.tokenizer.decode(reply.tokens))]
        for window in activations(model, text, [layer]):
            (test if asks[number][0] in unseen else train).append(
                (window.streams[layer], number % len(variants))
            )
        progress("Reading activations", number + 1, len(asks))
    mlp = voting.fit_mlp([stream for stream, _ in train], [label for _, label in train])
    chosen = [voting.mlp_votes(mlp, stream).argmax() for stream, _ in test]
    return mlp, float(f1_score([label for _, label in test], chosen, average="macro"))
