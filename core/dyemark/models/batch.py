"""Many sequences decoded together, which join and leave at any step.

transformers' own caches copy every key and value at each step, and its continuous batching lets each token
attend over the whole batch; on a CPU either costs more than the model does. Here one forward pass takes the
running rows' last tokens and the newcomers' prompts, packed into a single sequence, and the attention
function takes them apart.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from dyemark.errors import InputError
from dyemark.models.causal import CausalModel

MAX_ROWS = 64

Vectors = Mapping[int, NDArray[np.float32]]
"""What is added to a sequence's residual stream, by layer."""


def _attention(
    module: Any, query: Any, key: Any, value: Any, mask: Any, scaling: float | None = None, **kwargs: Any
) -> tuple[torch.Tensor, None]:
    if (batch := kwargs.get("dyemark_batch")) is not None:
        return batch.attend(module.layer_idx, query, key, value, scaling), None
    return _causal(query, key, value, scaling), None


def _causal(query: Any, key: Any, value: Any, scaling: float | None) -> torch.Tensor:
    out = scaled_dot_product_attention(query, key, value, is_causal=True, scale=scaling, enable_gqa=True)
    return out.transpose(1, 2).contiguous()


AttentionInterface.register("dyemark", _attention)


class Batch:
    def __init__(self, model: CausalModel) -> None:
        """Takes over the model's attention, after showing that the logits stay the same."""
        self._model, self._network = model, model.network
        self.clear()
        tokens = model.tokenizer.encode("One mark, two keys, and a ledger of who had which.")
        expected = model.logprobs(tokens)[-1]
        try:
            self._network.set_attn_implementation("dyemark")
            self.step([], [tokens[:3], tokens[:-2]])
            found = torch.from_numpy(self.step([tokens[3], tokens[-2]], [])[1]).log_softmax(-1)
            supported = torch.allclose(found, expected, atol=2 if model.coarse else 1e-2)
        except AttributeError, RuntimeError, TypeError, ValueError:
            supported = False
        if not supported:
            raise InputError(f"{model.source}: its attention can't be batched here; serve it with vLLM")
        self.clear()

    def clear(self) -> None:
        self._lengths: list[int] = []
        self._cache: dict[int, torch.Tensor] = {}
        """By layer: [row, key or value, head, position, channel]."""
        self._vectors: dict[int, torch.Tensor] = {}
        """By layer: [row, channel]."""

    @torch.inference_mode()
    def steer(self, row: int, vectors: Vectors) -> None:
        """For a row that joins at the next step."""
        for layer in vectors.keys() - self._vectors.keys():
            self._vectors[layer] = torch.zeros(MAX_ROWS, self._model.residual.sites.width)
        for layer, table in self._vectors.items():
            table[row] = torch.from_numpy(vectors[layer]) if layer in vectors else 0

    @torch.inference_mode()
    def step(self, last: Sequence[int], joining: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        """Feed each row its last token, and append a row for each prompt. Returns every row's logits."""
        self._running = len(last)
        self._places = torch.tensor(self._lengths, dtype=torch.long)
        self._visible = torch.arange(max(self._lengths, default=0) + 1) <= self._places[:, None, None, None]
        tokens = [*last, *(token for prompt in joining for token in prompt)]
        positions = [*self._lengths, *(i for prompt in joining for i in range(len(prompt)))]
        counts = [1] * len(last) + [len(prompt) for prompt in joining]
        owners = np.repeat(np.arange(len(counts)), counts) if joining else slice(len(last))
        shifts = {layer: table[owners] for layer, table in self._vectors.items()}
        self._lengths = [length + 1 for length in self._lengths] + [len(prompt) for prompt in joining]
        with self._model.steered(shifts):
            output = self._network(
                input_ids=torch.tensor([tokens]),
                position_ids=torch.tensor([positions]),
                logits_to_keep=torch.from_numpy(np.cumsum(counts) - 1),
                use_cache=False,
                dyemark_batch=self,
            )
        logits: NDArray[np.float32] = output.logits[0].contiguous().numpy()
        return logits

    @torch.inference_mode()
    def drop(self, row: int) -> None:
        """Remove a row. The last row takes its place."""
        length = self._lengths.pop()
        if not self._lengths:
            self.clear()
        elif row < len(self._lengths):
            self._lengths[row] = length
            for cache in self._cache.values():
                cache[row, :, :, :length] = cache[len(self._lengths), :, :, :length]
            for table in self._vectors.values():
                table[row] = table[len(self._lengths)]

    def attend(self, layer: int, query: Any, key: Any, value: Any, scaling: float | None) -> torch.Tensor:
        """Inputs are [1, head, token, channel], and the result is [1, token, head, channel]."""
        fresh = torch.cat([key, value])
        cache = self._room(layer, heads=key.shape[1], channels=key.shape[3])
        rows, parts = self._running, []
        if rows:
            cache[torch.arange(rows), :, :, self._places] = fresh[:, :, :rows].permute(2, 0, 1, 3)
            keys, values = cache[:rows, :, :, : self._visible.shape[-1]].unbind(1)
            # Query heads that share a key head stand where a sequence's tokens would, so nothing is copied.
            queries = query[0, :, :rows].transpose(0, 1).reshape(rows, key.shape[1], -1, key.shape[3])
            out = scaled_dot_product_attention(queries, keys, values, self._visible, scale=scaling)
            parts.append(out.reshape(1, rows, -1, key.shape[3]))
        start = rows
        for row, length in enumerate(self._lengths[rows:], start=rows):
            span = slice(start, start + length)
            cache[row, :, :, :length] = fresh[:, :, span]
            parts.append(_causal(query[:, :, span], key[:, :, span], value[:, :, span], scaling))
            start += length
        return torch.cat(parts, dim=1)

    def _room(self, layer: int, heads: int, channels: int) -> torch.Tensor:
        if layer not in self._cache:
            self._cache[layer] = torch.zeros(0, 2, heads, 0, channels)
        cache = self._cache[layer]
        more_rows = max(0, -(-len(self._lengths) // 8) * 8 - cache.shape[0])
        more_places = max(0, -(-max(self._lengths) // 64) * 64 - cache.shape[3])
        if more_rows or more_places:
            self._cache[layer] = pad(cache, (0, 0, 0, more_places, 0, 0, 0, 0, 0, more_rows))
        return self._cache[layer]
