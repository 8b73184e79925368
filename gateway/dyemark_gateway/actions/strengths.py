"""`calibrate`: the strength that a budget of distortion buys on our model."""

import math

import numpy as np

from dyemark.errors import DyemarkError, InputError
from dyemark.home import Home
from dyemark.marks import Record
from dyemark.policy import Layer
from dyemark.progress import Progress, silent
from dyemark.settings import Endpoint
from dyemark.transcripts import Exchange
from dyemark_detectors.prompts.pools import SHIPPED, Pool
from dyemark_detectors.tokens.windows import REPLY, windows
from dyemark_gateway.actions import engines
from dyemark_middleware.strength import Distortion

REPLY_TOKENS = 64


class Strength(Record):
    kl: float
    """Of the layers below together, in nats a token."""
    current_kl: float
    """Of the strengths in the settings."""
    marks: tuple[Layer, ...]
    customer_mark: Layer | None
    """Where the policy gives every customer a key, that layer shares the budget."""
    tokens: int
    reference: str


def calibrate(
    home: Home, budget: float, prompts: int = 32, engine: Endpoint | None = None, progress: Progress = silent
) -> Strength:
    """The layers keep their proportions. No key is read, and nothing is changed."""
    if not 1e-4 <= budget <= 10:
        raise InputError("kl: give nats a token from 0.0001 to 10, such as 0.05")
    settings, reference, tokenizer = home.settings, engines.reference(home, engine), home.tokenizer
    pool = Pool.read(home.path / settings.probing.pool if settings.probing.pool else SHIPPED).prompts
    asked = [pool[i].prompt for i in np.random.default_rng(0).permutation(len(pool))[:prompts]]
    exchanges = []
    for prompt, reply in reference.answer(asked, REPLY_TOKENS):
        exchanges.append(Exchange(prompt=prompt, reply=reply))
        progress("Sampling replies", len(exchanges), len(asked))
    tops = []
    for window in windows(exchanges, tokenizer, tokenizer.frame):
        at = np.flatnonzero(window.roles == REPLY) - 1
        tops.append([part[at] for part in reference.top_logprobs(window.tokens.tolist())])
        progress("Reading their probabilities", len(tops), len(exchanges))
    if not tops:
        raise DyemarkError(f"{reference.name} gave only empty replies; check its chat template")
    candidates, logprobs = map(np.concatenate, zip(*tops, strict=True))

    shared = settings.policy.customer_keys == "all"
    layers = [*settings.marks, *[settings.policy.customer_mark] * shared]
    chances, special = np.exp(logprobs, dtype=np.float64), np.isin(candidates, tokenizer.special_ids)
    current = Distortion(chances, special, layers)
    scale = current.scale_for(budget)
    chosen = [layer.model_copy(update={"delta": _round_down(scale * layer.delta)}) for layer in layers]
    return Strength(
        kl=Distortion(chances, special, chosen).kl(),
        current_kl=current.kl(),
        marks=tuple(chosen[: len(settings.marks)]),
        customer_mark=chosen[-1] if shared else None,
        tokens=len(chances),
        reference=reference.name,
    )


def _round_down(delta: float) -> float:
    return max(1, math.floor(delta * 1000)) / 1000
