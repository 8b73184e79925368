"""Quicker matrix products on a CPU, with the same results."""

import os
from functools import partial
from typing import Any

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

# Huge pages for large tensors. Faulting in small ones takes a quarter of a training step.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()
"""Where its instructions are emulated, it is far slower than float32."""
USES_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
"""It doubles torch's speed on AMD's AVX-512, and has no clear lead on AVX2."""


class _Frozen(torch.autograd.Function):
    """oneDNN's own product saves two copies, and has no gradient. This gives it the inputs'."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Any:
        context.weight = weight
        return _direct(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, *slopes: Any) -> tuple[torch.Tensor, None, None]:
        return _direct(slopes[0], context.weight.T, None), None, None


def _direct(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def product(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    if torch.is_autocast_enabled("cpu") or not USES_ONEDNN:
        return torch.nn.functional.linear(inputs, weight, bias)
    if not torch.is_grad_enabled():
        return _direct(inputs, weight, bias)
    if not weight.requires_grad and not (bias is not None and bias.requires_grad):
        return _Frozen.apply(inputs, weight, bias)
    rows = inputs.reshape(-1, inputs.shape[-1]).to_mkldnn()
    return torch.nn.functional.linear(rows, weight, bias).to_dense().view(*inputs.shape[:-1], -1)


def _weight(layer: Any) -> torch.Tensor:
    return layer.weight.T if isinstance(layer, Conv1D) else layer.weight


def _linear(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    return product(inputs, _weight(layer), layer.bias)


def packed(weight: torch.Tensor) -> torch.Tensor:
    """A copy in the layout that oneDNN would otherwise make at every call."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, 512) if USES_ONEDNN else weight


def pack(network: Any) -> Any:
    """For a small network that only ever reads: with oneDNN, a tenth faster for twice the memory."""
    for layer in network.modules():
        if type(layer) in (torch.nn.Linear, Conv1D):
            layer.forward = partial(product, weight=packed(_weight(layer)), bias=layer.bias)
    return network


def coarsen(network: Any) -> Any:
    """Multiply in bfloat16, as an engine would, where the processor can. It is then twice as fast."""

    def coarse(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        return product(inputs.bfloat16(), weight, bias).float()

    for layer in network.modules() if HAS_BFLOAT16 else ():
        if type(layer) in (torch.nn.Linear, Conv1D):
            bias = None if layer.bias is None else layer.bias.detach().bfloat16()
            layer.forward = partial(coarse, weight=packed(_weight(layer).detach().bfloat16()), bias=bias)
    return network


def accelerate(network: Any) -> Any:
    """Freeze it, and run its linear layers through the quicker library."""
    for layer in network.requires_grad_(False).modules():
        if type(layer) is NewGELUActivation:  # GPT-2 spells this out in eight operations.
            layer.forward = partial(torch.nn.functional.gelu, approximate="tanh")
        elif type(layer) in (torch.nn.Linear, Conv1D):
            if type(layer) is Conv1D:  # Its shape stays, and its memory is laid out like a Linear's.
                layer.weight.data = layer.weight.T.contiguous().T
            layer.forward = partial(_linear, layer)
    return network
