"""The marking step on a GPU: one launch, one pass over the logits, and no wait for the device."""

import numpy as np
import torch
import triton
import triton.language as tl

from dyemark.bits import GROUP
from dyemark.marks import GAMMA_DIGITS, MAX_LAYERS
from dyemark.shares import Shares
from dyemark_middleware.slots import Slots

GROUPS_A_BLOCK = 16
WARPS = 2


@triton.jit
def _green_words(
    seed: tl.tensor,
    steps: tl.tensor,
    context: tl.tensor,
    groups: tl.tensor,
    parts: tl.tensor,
    DIGITS: tl.constexpr,
) -> tl.tensor:
    """`dyemark.bits.green_words`, for word `parts[i]` of group `groups[i]`."""
    zero = tl.zeros_like(groups).to(tl.uint32)
    k0, k1 = tl.load(seed).to(tl.uint32), tl.load(seed + 1).to(tl.uint32)
    c2, c3 = zero + tl.load(seed + 2).to(tl.uint32), zero + tl.load(seed + 3).to(tl.uint32)
    green = zero
    for place in range(DIGITS):
        if steps & ((2 << place) - 1) != 0:
            c0 = (groups * DIGITS + (DIGITS - 1 - place)).to(tl.uint32)
            x0, x1, x2, x3 = tl.philox_impl(c0, zero + context, c2, c3, k0, k1)
            smaller = (
                tl.where(parts < 2, tl.where(parts == 0, x0, x1), tl.where(parts == 2, x2, x3)) ^ 0xFFFFFFFF
            )
            green = tl.where((steps >> place) & 1 != 0, smaller | green, smaller & green)
    return green


@triton.jit
def mark(
    logits: tl.tensor,
    stride: tl.tensor,
    width: tl.tensor,
    slots: tl.tensor,
    previous: tl.tensor,
    shares: tl.tensor,
    layers: tl.tensor,
    seeds: tl.tensor,
    steps: tl.tensor,
    greens: tl.tensor,
    reds: tl.tensor,
    contextual: tl.tensor,
    wordy: tl.tensor,
    GROUPS: tl.constexpr,
    LAYERS: tl.constexpr,
    DIGITS: tl.constexpr,
) -> None:
    """One program takes `GROUPS` groups of one row, as a block of [word, bit]."""
    row = tl.program_id(0)
    slot = tl.load(slots + row)
    count = tl.load(layers + slot, mask=slot >= 0, other=0)
    if count > 0:
        words = tl.program_id(1) * (4 * GROUPS) + tl.arange(0, 4 * GROUPS)
        tokens = words[:, None] * 32 + tl.arange(0, 32)[None, :]
        places = logits + row.to(tl.int64) * stride + tokens
        values = tl.load(places, mask=tokens < width).to(tl.float32)
        for layer in range(count):
            at = slot * LAYERS + layer
            context = (tl.load(previous + row) * tl.load(contextual + at)).to(tl.uint32)
            green = _green_words(seeds + 4 * at, tl.load(steps + at), context, words // 4, words % 4, DIGITS)
            bits = (green[:, None] >> tl.arange(0, 32).to(tl.uint32)[None, :]) & 1
            own = tl.load(shares + tl.load(wordy + at) * (tl.num_programs(1) * 128 * GROUPS) + tokens)
            values += own.to(tl.float32) * tl.where(bits != 0, tl.load(greens + at), tl.load(reds + at))
        tl.store(places, values.to(logits.dtype.element_ty), mask=tokens < width)


class GpuSlots(Slots):
    """`assign` changes the host's table, and `upload` must follow before the next `apply`."""

    def __init__(self, count: int, width: int, shares: Shares, device: torch.device) -> None:
        super().__init__(count, width, shares)
        self._device = device
        block = GROUP * GROUPS_A_BLOCK
        self._blocks = -(-width // block)
        padded = np.pad(self.shares, [(0, 0), (0, self._blocks * block - width)])
        self._shares = torch.from_numpy(padded).to(device)
        self._host = [torch.from_numpy(a.view(np.int32) if a.dtype == np.uint32 else a) for a in self.table]
        self._columns = [column.to(device, copy=True) for column in self._host]
        rows = torch.zeros(1, dtype=torch.int32, device=device)
        self.apply(torch.zeros(1, width, device=device), rows, rows)  # compiles the kernel

    def upload(self) -> None:
        # The device may still be steps behind, so it reads a pinned copy that torch keeps until it is done.
        for source, target in zip(self._host, self._columns, strict=True):
            target.copy_(source.pin_memory() if self._device.type == "cuda" else source, non_blocking=True)

    def apply(self, logits: torch.Tensor, slots: torch.Tensor, previous: torch.Tensor) -> None:
        """Mark in place. Row i belongs to `slots[i]`, and follows the token `previous[i]`."""
        if logits.stride(1) != 1 or logits.shape[1] > self.width:
            raise ValueError(f"each row of logits must be contiguous, and at most {self.width} wide")
        mark[len(logits), self._blocks](
            logits,
            logits.stride(0),
            logits.shape[1],
            slots.contiguous(),
            previous.contiguous(),
            self._shares,
            *self._columns,
            GROUPS=GROUPS_A_BLOCK,
            LAYERS=MAX_LAYERS,
            DIGITS=GAMMA_DIGITS,
            num_warps=WARPS,
        )
