"""Fine-tuning a local model, as a thief would."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from dyemark.models.causal import CausalModel
from dyemark.models.linears import HAS_BFLOAT16
from dyemark.models.tokenizer import Tokenizer
from dyemark.progress import Progress, silent
from dyemark.transcripts import Transcript

LEARNING_RATE = 3e-4

_BATCH = 4
_BATCH_TOKENS = 1024
_WARM_UP_STEPS = 5
_NO_LOSS = -100


class Example(NamedTuple):
    tokens: list[int]
    given: int = 0
    """So many tokens at the start are read, and not learned."""


def lessons(tokenizer: Tokenizer, harvest: Transcript) -> list[Example]:
    """A harvested reply may have been cut, so its end does not teach the student to stop."""
    framed = (
        (tokenizer.encode_chat([{"role": "user", "content": one.prompt}]), one.reply) for one in harvest
    )
    return [Example(given + tokenizer.encode(reply), len(given)) for given, reply in framed if reply]


def fine_tune(base: str, harvest: Transcript, folder: Path, epochs: int, progress: Progress = silent) -> None:
    """Train all of `base` on the replies, and save it in `folder`."""
    model = CausalModel(base)
    list(train(model, [lessons(model.tokenizer, harvest)] * epochs, progress))
    model.save(folder)


def train(
    model: CausalModel, epochs: Sequence[Sequence[Example]], progress: Progress = silent
) -> Iterator[int]:
    """Train all weights in place on each epoch's examples, and yield the epoch's number when it ends."""
    network = model.network.requires_grad_()
    yield from descend(network.parameters(), partial(loss, model), epochs, LEARNING_RATE, progress)
    network.requires_grad_(False)


def descend(
    weights: Iterable[torch.Tensor],
    loss_of: Callable[[Sequence[Example]], torch.Tensor],
    epochs: Sequence[Sequence[Example]],
    rate: float,
    progress: Progress = silent,
) -> Iterator[int]:
    order = random.Random(0)
    plan = [_batches(examples, order) for examples in epochs]
    total, done = sum(map(len, plan)), 0
    optimizer = torch.optim.AdamW(weights, lr=rate, weight_decay=0.0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / _WARM_UP_STEPS, 1 - step / total)
    )
    for epoch, batches in enumerate(plan, start=1):
        for batch in batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
                value = loss_of(batch)
            value.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            progress("Training", done := done + 1, total)
        yield epoch


def _batches(examples: Sequence[Example], order: random.Random) -> list[list[Example]]:
    """Of examples of like length, in a random order."""
    batches: list[list[Example]] = [[]]
    for one in sorted(order.sample(examples, len(examples)), key=lambda one: len(one.tokens) // 16):
        if batches[-1] and len(batches[-1]) >= min(_BATCH, _BATCH_TOKENS // len(one.tokens)):
            batches.append([])
        batches[-1].append(one)
    return order.sample(batches, len(batches))


def loss(model: CausalModel, batch: Sequence[Example]) -> torch.Tensor:
    rows = [torch.tensor(one.tokens[: model.context]) for one in batch]
    labels = pad_sequence(rows, True, _NO_LOSS)
    for row, one in zip(labels, batch, strict=True):
        row[: one.given] = _NO_LOSS
    inputs, labels = pad_sequence(rows, batch_first=True)[:, :-1], labels[:, 1:]
    hidden = model.network.base_model(inputs, use_cache=False).last_hidden_state
    # The output layer is half of a small model's cost, so it runs only where there is a loss.
    scored = labels != _NO_LOSS
    logits = model.network.get_output_embeddings()(hidden[scored])
    with torch.autocast("cpu", enabled=False):  # It would copy the logits to float32.
        return cross_entropy(logits, labels[scored])
