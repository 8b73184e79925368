"""What a careful thief does to a harvest, or to the student."""

from typing import Any

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

from benchmarks.zoo import harvests
from benchmarks.zoo.recipes import Harvest
from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Bias
from dyemark.transcripts import Exchange

_GROUP, _LEVELS = 64, 15


def paraphrases(exchanges: list[Exchange]) -> list[dict[str, str]]:
    from benchmarks.rewriting import Rewriter

    rewritten = Rewriter().rewrite([one.reply for one in exchanges])
    return [
        {"prompt": one.prompt, "reply": new["text"]} for one, new in zip(exchanges, rewritten, strict=True)
    ]


def quantised(network: Any) -> Any:
    """To four bits, by rounding each block's weights in groups."""
    for layer in network.modules():
        if isinstance(layer, Conv1D):
            groups = layer.weight.T.reshape(-1, _GROUP)
            low, high = torch.aminmax(groups, dim=1, keepdim=True)
            step = (high - low) / _LEVELS
            layer.weight.data = (((groups - low) / step).round() * step + low).view(layer.weight.T.shape).T
    return network


def cancelling(harvest: Harvest, student: CausalModel) -> Bias:
    """The thief knows the scheme, and even has our unmarked model.

    It takes the harvest's most surprising words for green, and takes δ off them when its student writes.
    """
    [layer], tokenizer = harvest.marks, harvests.teacher().tokenizer
    spec = layer.key_spec("estimate", tokenizer.fingerprint)
    [[weights]] = (one.replies for one in harvests.weigher().weigh(harvests.replies(harvest), [spec]))
    count = round(layer.gamma * (tokenizer.shares[1] == 2).sum())
    bias = np.zeros(student.width, np.float32)
    for token in weights.tokens[np.argsort(-weights.values)[:count]]:
        if len(own := student.tokenizer.encode(tokenizer.decode([token]))) == 1:
            bias[own] = layer.delta
    return lambda logits, _: np.subtract(logits, bias, out=logits)
