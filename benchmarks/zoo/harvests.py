"""What the thieves took from the teacher, and what its mark cost."""

import random
from functools import cache
from itertools import accumulate, cycle, islice, takewhile

import numpy as np
import torch

from benchmarks.harness import MODEL, public_data
from benchmarks.zoo.keeping import kept
from benchmarks.zoo.recipes import Domain, Harvest
from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Sampling
from dyemark.transcripts import Exchange
from dyemark_detectors.prompts.pools import PROMPTS
from dyemark_detectors.reference import LocalReference, Reference
from dyemark_detectors.tokens.weights import TokenWeights
from dyemark_detectors.weighing import Weigher
from dyemark_middleware.engine.marking import marked_replies
from dyemark_middleware.kernel_cpu import CpuSlots

REPLY_TOKENS = 256
KL_TOKENS = 16_000

_SOURCES = {"maths": ("maths-train", 50), "code": ("code", 160), "general": ("general", 70)}
"""With the longest prompt that is used, in tokens. Longer ones cost training time, and carry no mark."""
_CODE_TASKS = (
    "Complete this Python function.\n",
    "Explain how you would implement this function, then write it.\n",
    "Which edge cases matter for this function? Write tests for them.\n",
)


@cache
def teacher() -> CausalModel:
    return CausalModel(MODEL, coarse=True)


def reference() -> Reference:
    """In bfloat16, as behind an engine."""
    local = LocalReference(MODEL, teacher().tokenizer)
    local.model = teacher()
    return local


def weigher(given: Reference | None = None) -> Weigher:
    return Weigher(teacher().tokenizer, TokenWeights(teacher().tokenizer, given or reference()))


def _prompts(domain: Domain) -> list[str]:
    name, longest = _SOURCES[domain]
    rows = PROMPTS.read(public_data(f"prompts/{name}.jsonl"))
    short = [row.prompt for row in rows if teacher().tokenizer.count(row.prompt) <= longest]
    return [task + prompt for prompt in short for task in _CODE_TASKS] if domain == "code" else short


def size(exchanges: list[Exchange]) -> int:
    return sum(teacher().tokenizer.count(one.reply) for one in exchanges)


def first(exchanges: list[Exchange], tokens: int) -> list[Exchange]:
    totals = accumulate(size([one]) for one in exchanges)
    return exchanges[: len(list(takewhile(lambda total: total <= tokens, totals)))]


def replies(harvest: Harvest) -> list[Exchange]:
    def make() -> list[dict[str, str]]:
        model, prompts, taken = teacher(), _prompts(harvest.domain), []
        layers, chance = harvest.layers(model.tokenizer.fingerprint), random.Random(harvest.secret)
        source, sampling = (
            cycle(chance.sample(prompts, len(prompts))),
            Sampling(REPLY_TOKENS, harvest.temperature),
        )
        while (lacking := harvest.tokens - size(taken)) > 0:
            usual = size(taken) / len(taken) if taken else REPLY_TOKENS
            asked = [(prompt, layers) for prompt in islice(source, round(1.1 * lacking / usual) + 8)]
            said = marked_replies(model, asked, sampling, chance.getrandbits(32))
            texts = (model.tokenizer.decode(one.tokens) for one in said)
            taken += [Exchange(prompt=p, reply=text) for (p, _), text in zip(asked, texts, strict=True)]
        return [one.model_dump() for one in first(taken, harvest.tokens)]

    return [Exchange(**one) for one in kept("harvest", harvest, make)]


def distortion(harvest: Harvest) -> float:
    """KL a token along the harvest's first replies: under its own keys, and over the whole vocabulary."""

    def measure() -> float:
        model, found = teacher(), []
        slots = CpuSlots(1, model.width, model.tokenizer.shares)
        slots.assign(0, harvest.layers(model.tokenizer.fingerprint), harvest.temperature)
        for one in first(replies(harvest), KL_TOKENS):
            if reply := model.tokenizer.encode(one.reply):
                tokens = model.tokenizer.encode_chat([{"role": "user", "content": one.prompt}]) + reply
                plain = model.logprobs(tokens, len(reply)).numpy()
                marked = plain.copy()
                slots.apply(marked, np.zeros(len(reply), np.int64), np.array(tokens[-len(reply) - 1 : -1]))
                p, q = (torch.from_numpy(x / harvest.temperature).log_softmax(-1) for x in (plain, marked))
                found += (q.exp() * (q - p)).sum(-1).tolist()
        return float(np.mean(found))

    return kept("kl", harvest, measure)
