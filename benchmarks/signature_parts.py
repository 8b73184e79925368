"""The slow parts of the signature benchmark. Each returns JSON, and runs on one core."""

import json
from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from benchmarks import rewriting
from benchmarks.harness import DATA, MODEL, innocent_transcripts
from dyemark.bits import vectors
from dyemark.keys import Key, Secret, decoy
from dyemark.models.causal import CausalModel
from dyemark.policy import Layer
from dyemark.transcripts import Exchange, TranscriptFile
from dyemark_detectors.methods import Weights
from dyemark_detectors.scoring import score_each
from dyemark_detectors.signatures import recognition, sampling, tuning, voting
from dyemark_detectors.signatures.activations import activations
from dyemark_detectors.signatures.gradient import GradientWeights
from dyemark_detectors.weighing import Weigher
from dyemark_detectors.windows import text_tokens

Json = dict[str, Any]

TOKENS = 256
BUDGET = 0.045
"""Below the limit of 0.05, since it is met on other prompts and vectors than those that are reported."""
CALIBRATION_PROMPTS = 32
TRAIN, TEST = 70, 20
"""Prompts for each pair of keys. The paper's other tenth, for validation, has no use in one epoch."""
INNOCENT_TEXTS, DECOYS = 250, 200
DEVELOPMENT_ROWS = 175
"""`contrast` was designed on the first so many of people's answers, so they only ever train."""
JUDGED_TOKENS = 128


@cache
def model() -> CausalModel:
    return CausalModel(MODEL)


@cache
def rewriter() -> rewriting.Rewriter:
    return rewriting.Rewriter()


def prompts() -> list[str]:
    asked = (one.prompt for one in TranscriptFile(innocent_transcripts()[0]))
    return [prompt for prompt in asked if len(model().tokenizer.encode(prompt)) <= 128]


def pair_prompts(pair: int) -> list[str]:
    """Those for testing come first."""
    rest = prompts()[CALIBRATION_PROMPTS:]
    return [rest[i] for i in np.random.default_rng(pair).permutation(len(rest))[: TEST + TRAIN]]


def pair_keys(setup: Json, layer: Layer, pair: int) -> list[Key]:
    secret = Secret(bytes.fromhex(setup["secret"]))
    return [
        secret.key(secret.spec(layer, model().tokenizer.fingerprint, 0, f"{pair}{side}")) for side in "ab"
    ]


def rows(path: str) -> list[Json]:
    return [json.loads(line) for line in (DATA / path).read_text().splitlines()]


def calibrate() -> Json:
    """As `dyemark calibrate` does. The secret is drawn afterwards."""
    tuner = tuning.Tuner(model(), tuning.unmarked_samples(model(), prompts()[:CALIBRATION_PROMPTS]))
    trials = tuner.search(BUDGET)
    layers = [tuner.meet([t.layer], BUDGET)[0][0] for t in trials if t.layer.layer == trials[0].layer.layer]
    return {
        "layers": [layer.model_dump() for layer in layers],
        "trials": [[t.layer.layer, t.layer.coordinates, t.layer.delta, t.z] for t in trials],
        "secret": Secret.generate().material.hex(),
    }


def write(setup: Json, variant: int | None, pair: int) -> list[Json]:
    """Each prompt's reply under each key of the pair, or twice unsteered. Variant 0 also trains."""
    steering: list[Any] = [{}, {}]
    if variant is not None:
        layer, width = Layer(**setup["layers"][variant]), model().residual.sites.width
        steering = [vectors([(key, layer.delta)], width) for key in pair_keys(setup, layer, pair)]
    asked = pair_prompts(pair)[: None if variant == 0 else TEST]
    asks = [(prompt, own, TOKENS) for prompt in asked for own in steering]
    texts = []
    for number, one in enumerate(sampling.sample(model(), asks, pair)):
        text = {"prompt": asks[number][0], "side": number % 2, "text": model().tokenizer.decode(one.tokens)}
        texts.append(text | {"tokens": len(one.tokens), "test": number < 2 * TEST})
        if texts[-1]["test"] and one.vectors:
            plain = model().logprobs(one.prompt + one.tokens, len(one.tokens))
            with model().steered(one.vectors):
                steered = model().logprobs(one.prompt + one.tokens, len(one.tokens))
            texts[-1]["kl"] = float((steered.exp() * (steered - plain)).sum())
    return texts


def weigh(text: str, key: Key, prompt: str = "") -> Weights:
    weigher = Weigher(model().tokenizer, GradientWeights(MODEL, model()))
    [weighing] = weigher.weigh([Exchange(prompt=prompt, reply=text)], [key.spec])
    return weighing.replies[0]


def by_gradient(weights: Weights, keys: Sequence[Key], side: int) -> Json:
    scores = score_each([weights], [[key] for key in keys])
    return {"gradient": scores.index(min(scores)), "z": scores[side].z, "log10_p": scores[side].log10_p}


def attribute(setup: Json, variant: int, pair: int, texts: list[Json]) -> list[Json]:
    keys = pair_keys(setup, Layer(**setup["layers"][variant]), pair)
    weights = [weigh(one["text"], keys[0]) for one in texts]
    return [
        one | by_gradient(own, keys, one["side"]) | {"weights": own.values.tolist()}
        for one, own in zip(texts, weights, strict=True)
    ]


def compare(setup: Json, pair: int, texts: list[Json], rewritten: list[Json]) -> dict[str, list[Json]]:
    """Each detector's choice for each test text, in each setting."""
    layer = Layer(**setup["layers"][0])
    keys, at = pair_keys(setup, layer, pair), int(layer.layer or 0)
    train, test = ([one for one in texts if one["test"] == wanted] for wanted in (False, True))

    def stream(text: str, prompt: str) -> Any:
        windows = activations(model(), [Exchange(prompt=prompt, reply=text or "…")], [at])
        return np.concatenate([window.streams[at] for window in windows])

    def choices(mlp: Any, one: Json, text: str, prompt: str) -> Json:
        own = stream(text, prompt)
        return by_gradient(weigh(text, keys[0], prompt), keys, one["side"]) | {
            "side": one["side"],
            "cosine": int(voting.cosine_votes({at: own}, keys).argmax()),
            "mlp": int(voting.mlp_votes(mlp, own).argmax()),
        }

    sides = [one["side"] for one in train]
    blind = voting.fit_mlp([stream(one["text"], "") for one in train], sides)
    informed = voting.fit_mlp([stream(one["text"], one["prompt"]) for one in train], sides)
    return {
        "no prompt": [choices(blind, one, one["text"], "") for one in test],
        "with prompt": [choices(informed, one, one["text"], one["prompt"]) for one in test],
        "paraphrased": [
            new | choices(blind, one, new["text"], "") for one, new in zip(test, rewritten, strict=True)
        ],
    }


def rewrite(texts: list[Json]) -> list[Json]:
    return rewriter().rewrite([one["text"] for one in texts if one["test"]])


def quality(texts: list[Json]) -> dict[str, list[float]]:
    judge, measures = rewriter().model, []
    for one in (one for one in texts if one["test"] and one["text"].strip()):
        opening = judge.tokenizer.decode(judge.tokenizer.encode(one["text"])[:JUDGED_TOKENS])
        read = activations(judge, [Exchange(prompt=one["prompt"], reply=opening)], ())
        trigrams = rewriting.trigrams(one["text"]) or [()]
        measures.append(
            {
                "a larger model's loss a token": -float(np.concatenate([w.logprobs for w in read]).mean()),
                "similarity to the prompt": rewriter().similarity(one["prompt"], one["text"]),
                "distinct trigrams": len(set(trigrams)) / len(trigrams),
                "tokens": one["tokens"],
            }
        )
    return {name: [one[name] for one in measures] for name in measures[0]}


def false_alarms(setup: Json) -> dict[str, list[int]]:
    """By kind of text: draws with p ≤ 0.01, and all draws."""
    key, tokenizer, half = (
        pair_keys(setup, Layer(**setup["layers"][0]), 0)[0],
        model().tokenizer,
        INNOCENT_TEXTS // 2,
    )
    models = innocent_transcripts()
    kinds = {
        "human": [row["text"][4000:8000] for row in rows("works/stories.jsonl")[:half]],
        "innocent": [
            next(islice(TranscriptFile(models[n % len(models)]), n, None)).reply for n in range(half)
        ],
    }
    counts = {}
    for kind, texts in kinds.items():
        chances = []
        for text in texts:
            weights = weigh(tokenizer.decode(text_tokens(tokenizer, text)[:TOKENS]), key)
            chances += [
                one.p_value for one in score_each([weights], ([decoy(key.spec)] for _ in range(DECOYS)))
            ]
        counts[kind] = [sum(chance <= 0.01 for chance in chances), len(chances)]
    return counts


def recognise() -> Json:
    """Five folds by prompt, so each reported text is scored by classifiers that never saw its prompt."""
    people = [Exchange(prompt=row["prompt"], reply=row["answer"]) for row in rows("prompts/general.jsonl")]
    development = {one.prompt for one in people[:DEVELOPMENT_ROWS]}
    pairs = sampling.matched_pairs(model(), people, seed=0)
    asked = np.array([prompt for prompt, _, _ in pairs for _ in range(2)])
    texts, ours = np.array([text for _, *both in pairs for text in both]), np.tile([True, False], len(pairs))
    folds = np.where([prompt in development for prompt in asked], -1, np.arange(len(texts)) // 2 % 5)
    layers, aurocs = recognition.middle_layers(model()), {}
    for setting in "no prompt", "with prompt":
        anchor = rewriter().model if setting == "no prompt" else None
        read = [
            recognition.features(
                model(), anchor, [Exchange(prompt="" if anchor else prompt, reply=text)], layers
            )
            for prompt, text in zip(asked.tolist(), texts.tolist(), strict=True)
        ]
        scores = {name: np.zeros(len(texts)) for name in (*recognition.METHODS, "bag of words")}
        for fold in range(5):
            train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            recogniser = recognition.Recogniser.fit([read[i] for i in train], ours[train], asked[train])
            words = make_pipeline(
                TfidfVectorizer(token_pattern=r"\w+|\S", sublinear_tf=True), LogisticRegression()
            )
            found = {"bag of words": words.fit(texts[train], ours[train]).decision_function(texts[test])}
            for name, values in (found | recogniser.scores([read[i] for i in test])).items():
                scores[name][test] = values
        reported = [name for name in scores if anchor or name in ("lda", "perplexity")]
        aurocs[setting] = {
            name: roc_auc_score(ours[folds >= 0], scores[name][folds >= 0]) for name in reported
        }
    lengths = [one.tokens for one, fold in zip(read, folds, strict=True) if fold >= 0]
    return {"auroc": aurocs, "texts": len(lengths), "mean tokens": float(np.mean(lengths))}
