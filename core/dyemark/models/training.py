"""Fine-tuning a local model, as a thief would."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from dyemark.models.causal import CausalModel
from dyemark.progress import Progress, silent
from dyemark.transcripts import Transcript

_BATCH = 4
_BATCH_TOKENS = 1024
_LEARNING_RATE = 3e-4
_WARM_UP_STEPS = 5
_NO_LOSS = -100


class Example(NamedTuple):
    tokens: list[int]
    given: int = 0
    """So many tokens at the start are read, and not learned."""


def fine_tune(base: str, harvest: Transcript, folder: Path, epochs: int, progress: Progress = silent) -> None:
    """Train all of `base` on the replies, and save it in `folder`."""
    model, examples = CausalModel(base), []
    for exchange in harvest:
        prompt = model.tokenizer.encode_chat([{"role": "user", "content": exchange.prompt}])
        # A harvested reply may have been cut, so its end does not teach the student to stop.
        examples.append(Example(prompt + model.tokenizer.encode(exchange.reply), len(prompt)))
    list(train(model, [examples] * epochs, progress))
    model.save(folder)


def train(
    model: CausalModel, epochs: Sequence[Sequence[Example]], progress: Progress = silent
) -> Iterator[int]:
    """Train all weights in place on each epoch's examples, and yield the epoch's number when it ends."""
    order = random.Random(0)
    plan = [_batches(examples, order) for examples in epochs]
    network, total, done = model.network.requires_grad_(), sum(map(len, plan)), 0
    optimizer = torch.optim.AdamW(network.parameters(), lr=_LEARNING_RATE, weight_decay=0.0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / _WARM_UP_STEPS, 1 - step / total)
    )
    for epoch, batches in enumerate(plan, start=1):
        for batch in batches:
            _loss(model, batch).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            progress("Training", done := done + 1, total)
        yield epoch
    network.requires_grad_(False)


def _batches(examples: Sequence[Example], order: random.Random) -> list[list[Example]]:
    """Of examples of like length, in a random order."""
    batches: list[list[Example]] = [[]]
    for one in sorted(order.sample(examples, len(examples)), key=lambda one: len(one.tokens) // 16):
        if batches[-1] and len(batches[-1]) >= min(_BATCH, _BATCH_TOKENS // len(one.tokens)):
            batches.append([])
        batches[-1].append(one)
    return order.sample(batches, len(batches))


def _loss(model: CausalModel, batch: Sequence[Example]) -> torch.Tensor:
    rows = [torch.tensor(one.tokens[: model.context]) for one in batch]
    labels = pad_sequence(rows, True, _NO_LOSS)
    for row, one in zip(labels, batch, strict=True):
        row[: one.given] = _NO_LOSS
    inputs, labels = pad_sequence(rows, batch_first=True)[:, :-1], labels[:, 1:]
    # Twice as fast where the processor has the instructions, and far slower where they are emulated.
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        hidden = model.network.base_model(inputs, use_cache=False).last_hidden_state
        # The output layer is half of a small model's cost, so it runs only where there is a loss.
        scored = labels != _NO_LOSS
        logits = model.network.get_output_embeddings()(hidden[scored])
    return cross_entropy(logits, labels[scored])
