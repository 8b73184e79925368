"""The logits processor for `transformers.generate`."""

from collections.abc import Sequence
from typing import Any

import torch

from dyemark.shares import Shares
from dyemark_middleware.directives import Layers


class MarkingProcessor:
    """Keeps no history, so it suits batches, beams and drafts."""

    def __init__(self, layers: Layers, shares: Shares, temperature: float, stop_ids: Sequence[int]) -> None:
        self._layers, self._shares, self._temperature = layers, shares, temperature
        self._stop_ids = stop_ids
        self._slots: Any = None
        self._tokens: Any = 0
        self._closed = False
        self.called = False

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if self._closed:
            raise RuntimeError("these tokens would miss the ledger; generate inside the `with` block")
        self.called = True
        previous = input_ids[:, -1] if input_ids.shape[1] else input_ids.new_zeros(len(scores))
        self._tokens += (~torch.isin(previous, previous.new_tensor(self._stop_ids))).sum()
        if not self._layers:
            return scores
        on_gpu = scores.device.type == "cuda"
        self._slots = self._slots or self._open(scores.shape[1], scores.device if on_gpu else None)
        # A copy, since `generate` may return the model's own logits too.
        marked = scores.detach().to(scores.device if on_gpu else "cpu", torch.float32, copy=True).contiguous()
        given = marked, torch.zeros_like(previous), previous.contiguous()
        self._slots.apply(*(given if on_gpu else (one.cpu().numpy() for one in given)))
        return marked.to(scores)

    def _open(self, width: int, gpu: torch.device | None) -> Any:
        if gpu is None:
            from dyemark_middleware.kernel_cpu import CpuSlots

            (slots := CpuSlots(1, width, self._shares)).assign(0, self._layers, self._temperature)
            return slots
        from dyemark_middleware.kernel_gpu import GpuSlots

        (on_device := GpuSlots(1, width, self._shares, gpu)).assign(0, self._layers, self._temperature)
        on_device.upload()
        return on_device

    def close(self) -> int:
        """How many tokens it saw sampled, in rows that had not ended."""
        self._closed = True
        return int(self._tokens)
