"""The marking step on a CPU: one pass over the logits for every two layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from dyemark.bits import GROUP, Words, green_words
from dyemark.marks import MAX_LAYERS
from dyemark_middleware.directives import Layers
from dyemark_middleware.slots import Slots, Table


@intrinsic
def _add_32(typing: Any, row: Any, start: Any, word: Any, delta: Any, word2: Any, delta2: Any) -> Any:
    """To `row[start + j]`, add `delta` if bit j of `word` is set, and likewise for the second pair.

    Written as vector operations, this runs at the speed of memory, which the same loop in numba does not.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        floats, integers = ir.VectorType(ir.FloatType(), 32), ir.VectorType(ir.IntType(32), 32)

        def spread(value: Any, kind: Any) -> Any:
            first = builder.insert_element(kind(ir.Undefined), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, kind(ir.Undefined), integers([0] * 32))

        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), floats.as_pointer())
        logits = builder.load(address, align=4)
        for bits, bias in (arguments[2:4], arguments[4:6]):
            signs = builder.shl(spread(bits, integers), integers(list(range(31, -1, -1))))
            green = builder.icmp_signed("<", signs, integers([0] * 32))
            logits = builder.fadd(logits, builder.select(green, spread(bias, floats), floats([0.0] * 32)))
        builder.store(logits, address, align=4)

    return types.void(row, types.intp, types.uint32, types.float32, types.uint32, types.float32), generate


@njit(inline="always")
def _add_two_layers(
    row: NDArray[np.float32], words: Words, delta: float, words2: Words, delta2: float
) -> None:
    whole = len(row) // GROUP
    for group in range(whole):
        for part in range(4):
            _add_32(row, group * GROUP + part * 32, words[part, group], delta, words2[part, group], delta2)
    for token in range(whole * GROUP, len(row)):
        part, bit = token >> 5 & 3, token & 31
        if words[part, whole] >> bit & 1:
            row[token] += delta
        if words2[part, whole] >> bit & 1:
            row[token] += delta2


@njit(cache=True, nogil=True)
def _mark(
    logits: NDArray[np.float32],
    slots: NDArray[np.int64],
    previous: NDArray[np.int64],
    table: Table,
    lists: Words,
    special: NDArray[np.int64],
) -> None:
    """Bias `logits[i]` in place, by the marks in `slots[i]`, after the token `previous[i]`."""
    groups = np.arange(lists.shape[3]).astype(np.uint32)
    contexts = np.empty_like(groups)
    for i, slot in enumerate(slots):
        count = table.layers[slot] if slot >= 0 else 0
        if count == 0:
            continue
        row, words, deltas = logits[i], lists[slot], table.deltas[slot]
        for layer in range(count):
            if table.contextual[slot, layer]:
                contexts[:] = previous[i]
                green_words(
                    table.seeds[slot, layer], table.steps[slot, layer], contexts, groups, words[layer]
                )
        kept = row[special]
        # An unused layer has a delta of 0.
        for layer in range(0, count, 2):
            _add_two_layers(row, words[layer], deltas[layer], words[layer + 1], deltas[layer + 1])
        for j, token in enumerate(special):
            row[token] = kept[j] + table.neutral[slot]


class CpuSlots(Slots):
    def __init__(self, count: int, width: int, special_ids: Sequence[int]) -> None:
        super().__init__(count, width, special_ids)
        self._groups = np.arange(-(-width // GROUP), dtype=np.uint32)
        self._lists = np.zeros((count, MAX_LAYERS, 4, len(self._groups)), np.uint32)
        """The green list of a layer without context, which never changes; scratch space for the others."""
        nothing = np.zeros(0, np.int64)
        self.apply(np.zeros((0, width), np.float32), nothing, nothing)  # compiles the kernel

    def assign(self, slot: int, layers: Layers, temperature: float) -> None:
        super().assign(slot, layers, temperature)
        for layer, (key, _) in enumerate(layers):
            if not key.spec.contextual:
                at, contexts = (slot, layer), np.zeros_like(self._groups)
                green_words(self.table.seeds[at], key.spec.steps, contexts, self._groups, self._lists[at])

    def apply(
        self, logits: NDArray[np.float32], slots: NDArray[np.int64], previous: NDArray[np.int64]
    ) -> None:
        """Mark in place. Row i belongs to `slots[i]`, and follows the token `previous[i]`."""
        # The kernel checks no bounds.
        if logits.dtype != np.float32 or not logits.flags.c_contiguous or logits.shape[1] > self.width:
            raise ValueError(f"logits must be contiguous float32, at most {self.width} wide")
        _mark(logits, slots, previous, self.table, self._lists, self.special[self.special < logits.shape[1]])
