"""`calibrate`: the strength that a budget of distortion buys on our model."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dyemark.endpoints import Endpoint
from dyemark.errors import DyemarkError, InputError
from dyemark.home import Home
from dyemark.marks import SCHEMES, Record
from dyemark.models.tokenizer import Tokenizer
from dyemark.policy import Layer
from dyemark.progress import Progress, silent
from dyemark.shares import Shares
from dyemark.transcripts import Exchange
from dyemark_detectors.prompts.pools import SHIPPED, Pool
from dyemark_detectors.reference import Reference
from dyemark_detectors.windows import REPLY, windows
from dyemark_gateway.actions import engines
from dyemark_middleware.strength import Distortion

if TYPE_CHECKING:
    from dyemark.models.causal import CausalModel

REPLY_TOKENS = 64
BUDGET = 0.05
PROMPTS = 32


class Untuned:
    """A layer of steering, which has no defaults: its site and strength must be calibrated."""

    steers = True


class Tried(Record):
    layer: int
    coordinates: int
    delta: float
    z: float
    """Expected of 256 tokens whose prompt is unknown, with all of steering's share of the budget."""


class Strength(Record):
    kl: float
    """Of the layers below together, in nats a token."""
    current_kl: float | None
    """Of the strengths in the settings, where those are the same layers."""
    marks: tuple[Layer, ...]
    customer_mark: Layer | None
    """Where the policy gives every customer a key, that layer shares the budget."""
    tokens: int
    reference: str
    tried: tuple[Tried, ...] = ()
    """For steering, the best first."""


def calibrate(
    home: Home,
    budget: float,
    prompts: int = PROMPTS,
    engine: Endpoint | None = None,
    progress: Progress = silent,
    schemes: Sequence[str] = (),
) -> Strength:
    """For the layers of the settings, or for `schemes` in their place. It reads no key, and changes nothing.

    Token marks keep their proportions. Each steering layer gets an equal part of the budget.
    """
    if not 1e-4 <= budget <= 10:
        raise InputError("kl: give nats a token from 0.0001 to 10, such as 0.05")
    settings, shared = home.settings, home.settings.policy.customer_keys == "all"
    layers: list[Layer | Untuned] = [
        *(plain_layers(schemes) if schemes else settings.marks),
        *[settings.policy.customer_mark] * shared,
    ]
    if sum(layer.steers for layer in settings.marks) > 1 and not schemes:
        raise InputError("marks: calibrate chooses one steering layer; give --scheme steering")
    tokens = [layer for layer in layers if isinstance(layer, Layer) and not layer.steers]
    count = len(layers) - len(tokens)
    if count and engine:
        raise InputError(
            "steering is calibrated on the model's weights, not through an engine; leave out --url"
        )
    asked = pool_prompts(home.path / settings.probing.pool if settings.probing.pool else SHIPPED, prompts)
    model = engines.local_model(home, "calibrating steering") if count else None
    parts = []
    if model:
        current = [layer for layer in layers if isinstance(layer, Layer) and layer.steers and not schemes]
        parts.append(tune_steering(model, asked, count, budget * count / len(layers), progress, current))
    if tokens:
        reference = engines.reference(home, engine)
        parts.append(
            _tune_tokens(home, reference, asked, tokens, budget * len(tokens) / len(layers), progress)
        )
    steered, marked = iter(parts[0].marks), iter(parts[-1].marks)
    chosen = [next(steered if layer.steers else marked) for layer in layers]
    currents = [part.current_kl for part in parts if part.current_kl is not None]
    # Independent keys move the distribution in unrelated directions, so their costs add up.
    return parts[0].model_copy(
        update={
            "kl": sum(part.kl for part in parts),
            "current_kl": sum(currents) if len(currents) == len(parts) and not schemes else None,
            "marks": tuple(chosen[: len(layers) - shared]),
            "customer_mark": chosen[-1] if shared else None,
        }
    )


def plain_layers(schemes: Sequence[str], **strength: float) -> list[Layer | Untuned]:
    """Each scheme with its defaults."""
    if len(set(schemes)) < len(schemes):
        raise InputError("scheme: give each one once")
    return [Untuned() if s in SCHEMES and SCHEMES[s].steers else Layer(scheme=s, **strength) for s in schemes]


def pool_prompts(path: Path = SHIPPED, count: int = PROMPTS) -> list[str]:
    pool = Pool.read(path).prompts
    return [pool[i].prompt for i in np.random.default_rng(0).permutation(len(pool))[:count]]


def tune_steering(
    model: CausalModel,
    prompts: Sequence[str],
    count: int,
    budget: float,
    progress: Progress,
    current: Sequence[Layer] = (),
) -> Strength:
    """`count` layers at the best site, which share the budget."""
    from dyemark_detectors.signatures.tuning import Tuner, unmarked_samples

    sites = model.residual.sites
    samples = unmarked_samples(model, prompts, progress)
    tuner = Tuner(model, samples)
    trials = tuner.search(budget, progress)
    best = trials[0].layer
    progress("Setting the strength", 0, None)
    marks, kl = tuner.meet([best.model_copy(update={"delta": best.delta / count**0.5})] * count, budget)
    usable = current and all(layer.weights == sites.weights for layer in current)
    for layer in current if usable else ():
        sites.require(layer)
    return Strength(
        kl=kl,
        current_kl=tuner.kl(current) if usable else None,
        marks=tuple(marks),
        customer_mark=None,
        tokens=sum(len(sample.reply) for sample in samples),
        reference=model.source,
        tried=tuple(
            Tried(z=trial.z, **trial.layer.model_dump(include={"layer", "coordinates", "delta"}))
            for trial in trials
        ),
    )


def candidates(
    tokenizer: Tokenizer, reference: Reference, texts: Sequence[Exchange], progress: Progress = silent
) -> tuple[NDArray[np.float64], Shares, Shares] | None:
    """At each token of the replies: the chances and shares of the likeliest, and the share of the written."""
    tops = []
    for window in windows(texts, tokenizer, tokenizer.frame):
        if len(at := np.flatnonzero(window.roles >= REPLY)):
            tops.append(
                [
                    *(part[at - 1] for part in reference.top_logprobs(window.tokens.tolist())),
                    window.tokens[at],
                ]
            )
        progress("Reading their probabilities", len(tops), len(texts))
    if not tops:
        return None
    likeliest, logprobs, written = map(np.concatenate, zip(*tops, strict=True))
    shares = tokenizer.shares
    return np.exp(logprobs, dtype=np.float64), shares.take(likeliest, axis=1, mode="clip"), shares[:, written]


def _tune_tokens(
    home: Home,
    reference: Reference,
    asked: Sequence[str],
    layers: list[Layer],
    budget: float,
    progress: Progress,
) -> Strength:
    exchanges, tokenizer = [], home.tokenizer
    for prompt, reply in reference.answer(asked, REPLY_TOKENS):
        exchanges.append(Exchange(prompt=prompt, reply=reply))
        progress("Sampling replies", len(exchanges), len(asked))
    if not (found := candidates(tokenizer, reference, exchanges, progress)):
        raise DyemarkError(f"{reference.name} gave only empty replies; check its chat template")
    chances, shares, _ = found
    current = Distortion(chances, shares, layers)
    scale = current.scale_for(budget)
    chosen = [layer.model_copy(update={"delta": _round_down(scale * layer.delta)}) for layer in layers]
    return Strength(
        kl=Distortion(chances, shares, chosen).kl(),
        current_kl=current.kl(),
        marks=tuple(chosen),
        customer_mark=None,
        tokens=len(chances),
        reference=reference.name,
    )


def _round_down(delta: float) -> float:
    return max(1, math.floor(delta * 1000)) / 1000
