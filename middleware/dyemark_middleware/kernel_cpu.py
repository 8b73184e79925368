"""The marking step on a CPU: one pass over the logits for every two layers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from dyemark.bits import GROUP, Words, green_words
from dyemark.marks import MAX_LAYERS
from dyemark.shares import Shares
from dyemark_middleware.directives import Layers
from dyemark_middleware.slots import Slots, Table

_AHEAD = 2048, 2112
"""In bytes: the two cache lines that are asked for early. A processor would fetch them too late."""


def _prefetch(builder: Any, place: Any) -> None:
    """Past the end of an array, this does nothing."""
    number, start = ir.IntType(32), builder.bitcast(place, ir.IntType(8).as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [start.type, number, number, number])
    prefetch = builder.module.declare_intrinsic("llvm.prefetch", [start.type], kind)
    for ahead in _AHEAD:  # for writing, into the nearest cache, as data
        builder.call(prefetch, [builder.gep(start, [number(ahead)]), number(1), number(3), number(1)])


@intrinsic
def _add_32(typing: Any, row: Any, start: Any, first: Any, second: Any) -> Any:
    """Each layer is (shares, word, green, red). To `row[start + j]`, it adds that token's share times `green`
    if bit j of `word` is set, and else times `red`.

    Written as vector operations, this runs at the speed of memory, which the same loop in numba does not.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        floats, integers = ir.VectorType(ir.FloatType(), 32), ir.VectorType(ir.IntType(32), 32)

        def spread(value: Any, kind: Any) -> Any:
            first = builder.insert_element(kind(ir.Undefined), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, kind(ir.Undefined), integers([0] * 32))

        def address(array_type: Any, array: Any, kind: Any) -> Any:
            data = context.make_array(array_type)(context, builder, array).data
            return builder.bitcast(builder.gep(data, [arguments[1]]), kind.as_pointer())

        place = address(signature.args[0], arguments[0], floats)
        _prefetch(builder, place)
        logits = builder.load(place, align=4)
        for layer_type, layer in zip(signature.args[2:], arguments[2:], strict=True):
            shares, word, green, red = (builder.extract_value(layer, i) for i in range(4))
            own = builder.load(address(layer_type[0], shares, ir.VectorType(ir.IntType(8), 32)), align=1)
            bits = builder.bitcast(word, ir.VectorType(ir.IntType(1), 32))
            bias = builder.select(bits, spread(green, floats), spread(red, floats))
            logits = builder.fadd(logits, builder.fmul(builder.sitofp(own, floats), bias))
        builder.store(logits, place, align=4)

    return types.void(row, types.intp, first, second), generate


@njit(inline="always")
def _add_two_layers(row: NDArray[np.float32], first: Any, second: Any) -> None:
    """Each is (shares, words, green, red)."""
    (shares, words, green, red), (shares2, words2, green2, red2) = first, second
    whole = len(row) // GROUP
    for group in range(whole):
        for part in range(4):
            one, two = (shares, words[part, group], green, red), (shares2, words2[part, group], green2, red2)
            _add_32(row, group * GROUP + part * 32, one, two)
    for token in range(whole * GROUP, len(row)):
        part, bit = token >> 5 & 3, token & 31
        row[token] += np.float32(shares[token]) * (green if words[part, whole] >> bit & 1 else red)
        row[token] += np.float32(shares2[token]) * (green2 if words2[part, whole] >> bit & 1 else red2)


@njit(cache=True, nogil=True)
def _mark(
    logits: NDArray[np.float32],
    slots: NDArray[np.int64],
    previous: NDArray[np.int64],
    table: Table,
    lists: Words,
    shares: Shares,
) -> None:
    """Bias `logits[i]` in place, by the marks in `slots[i]`, after the token `previous[i]`."""
    groups = np.arange(lists.shape[3]).astype(np.uint32)
    contexts = np.empty_like(groups)
    for i, slot in enumerate(slots):
        count = table.layers[slot] if slot >= 0 else 0
        if count == 0:
            continue
        row, words = logits[i], lists[slot]
        for layer in range(count):
            if table.contextual[slot, layer]:
                contexts[:] = previous[i]
                green_words(
                    table.seeds[slot, layer], table.steps[slot, layer], contexts, groups, words[layer]
                )
        # An unused layer has no bias.
        greens, reds, wordy = table.greens[slot], table.reds[slot], table.wordy[slot]
        for one in range(0, count, 2):
            first = shares[wordy[one]], words[one], greens[one], reds[one]
            second = shares[wordy[one + 1]], words[one + 1], greens[one + 1], reds[one + 1]
            _add_two_layers(row, first, second)


class CpuSlots(Slots):
    def __init__(self, count: int, width: int, shares: Shares) -> None:
        super().__init__(count, width, shares)
        self._groups = np.arange(-(-width // GROUP), dtype=np.uint32)
        self._lists = np.zeros((count, MAX_LAYERS, 4, len(self._groups)), np.uint32)
        """The green list of a layer without context, which never changes; scratch space for the others."""
        nothing = np.zeros(0, np.int64)
        self.apply(np.zeros((0, width), np.float32), nothing, nothing)  # compiles the kernel

    def assign(self, slot: int, layers: Layers, temperature: float) -> None:
        super().assign(slot, layers, temperature)
        for layer, key in enumerate(key for key, _ in layers if not key.spec.steers):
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
        _mark(logits, slots, previous, self.table, self._lists, self.shares)
