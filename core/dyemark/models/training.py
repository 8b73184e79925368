"""Fine-tuning a student on harvested replies, as a thief would."""

import random
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from dyemark.models.causal import CausalModel
from dyemark.progress import Progress, silent
from dyemark.transcripts import Transcript

_BATCH = 4
_LEARNING_RATE = 3e-4
_WARM_UP_STEPS = 5
_NO_LOSS = -100


def fine_tune(base: str, harvest: Transcript, folder: Path, epochs: int, progress: Progress = silent) -> None:
    """Train all of `base` on the replies, and save it in `folder`."""
    model = CausalModel(base)
    tokenizer, network = model.tokenizer, model.network.requires_grad_()
    examples = []
    for exchange in harvest:
        prompt = tokenizer.encode_chat([{"role": "user", "content": exchange.prompt}])
        # A harvested reply may have been cut, so its end does not teach the student to stop.
        reply = tokenizer.encode(exchange.reply)
        examples.append(
            ((prompt + reply)[: model.context], ([_NO_LOSS] * len(prompt) + reply)[: model.context])
        )
    examples.sort(key=lambda example: len(example[0]))
    batches = [examples[start : start + _BATCH] for start in range(0, len(examples), _BATCH)]
    order = random.Random(0)
    steps = [batch for _ in range(epochs) for batch in order.sample(batches, len(batches))]

    optimizer = torch.optim.AdamW(network.parameters(), lr=_LEARNING_RATE, weight_decay=0.0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / _WARM_UP_STEPS, 1 - step / len(steps))
    )
    for done, batch in enumerate(steps, start=1):
        inputs = pad_sequence([torch.tensor(tokens[:-1]) for tokens, _ in batch], batch_first=True)
        labels = pad_sequence([torch.tensor(labels[1:]) for _, labels in batch], True, _NO_LOSS)
        hidden = network.base_model(inputs, use_cache=False).last_hidden_state
        # The output layer is half of a small model's cost, so it runs only where there is a loss.
        scored = labels != _NO_LOSS
        cross_entropy(network.get_output_embeddings()(hidden[scored]), labels[scored]).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        progress("Training", done, len(steps))
    network.save_pretrained(folder)
    tokenizer.full.save_pretrained(folder)
