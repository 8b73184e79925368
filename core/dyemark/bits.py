"""Key and cell → bit. The layout is a stored format: docs/formats.md states it, golden vectors pin it.

Each cell has a uniform binary fraction U, and is green when U < γ. One Philox call gives one binary digit
of U for a group of 128 tokens, so γ = 1/4 costs two calls a group, compared 32 tokens at a time.
"""

from collections.abc import Iterable

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dyemark.keys import Key
from dyemark.marks import GAMMA_DIGITS

GROUP = 128

Words = NDArray[np.uint32]

_LOW = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)


@njit(inline="always")
def philox(
    c0: np.uint64, c1: np.uint64, c2: np.uint64, c3: np.uint64, k0: np.uint64, k1: np.uint64
) -> tuple[np.uint64, np.uint64, np.uint64, np.uint64]:
    """Philox4x32-10 (Salmon et al., 2011). Only the low half of each 64-bit word counts."""
    for _ in range(10):
        first = np.uint64(0xD2511F53) * (c0 & _LOW)
        second = np.uint64(0xCD9E8D57) * (c2 & _LOW)
        c0, c1, c2, c3 = (second >> _HALF) ^ c1 ^ k0, second, (first >> _HALF) ^ c3 ^ k1, first
        k0 += np.uint64(0x9E3779B9)
        k1 += np.uint64(0xBB67AE85)
    return c0, c1, c2, c3


@njit(cache=True, nogil=True)
def green_words(seed: Words, steps: int, contexts: Words, groups: Words, out: Words) -> None:
    """Set bit j of `out[w, i]` if token `128·groups[i] + 32·w + j` is green after `contexts[i]`.

    `steps` is γ in 256ths.
    """
    k0, k1, c2, c3 = np.uint64(seed[0]), np.uint64(seed[1]), np.uint64(seed[2]), np.uint64(seed[3])
    out0, out1, out2, out3 = out[0], out[1], out[2], out[3]
    out[:] = 0
    # From γ's last non-zero digit up: U < γ if this digit is smaller, or equal with the rest smaller.
    for place in range(GAMMA_DIGITS):
        if steps & ((2 << place) - 1) == 0:
            continue
        one = _LOW if steps >> place & 1 else np.uint64(0)
        digit = np.uint64(GAMMA_DIGITS - 1 - place)
        for i in range(len(groups)):
            c0 = np.uint64(groups[i]) * np.uint64(GAMMA_DIGITS) + digit
            x0, x1, x2, x3 = philox(c0, np.uint64(contexts[i]), c2, c3, k0, k1)
            out0[i] = (~x0 & (out0[i] | one)) | (out0[i] & one)
            out1[i] = (~x1 & (out1[i] | one)) | (out1[i] & one)
            out2[i] = (~x2 & (out2[i] | one)) | (out2[i] & one)
            out3[i] = (~x3 & (out3[i] | one)) | (out3[i] & one)


@njit(cache=True, nogil=True)
def is_green(seed: Words, steps: int, contexts: Words, tokens: Words) -> NDArray[np.bool_]:
    """The bit of each cell (context, token)."""
    words = np.empty((4, len(tokens)), np.uint32)
    green_words(seed, steps, contexts, (tokens // GROUP).astype(np.uint32), words)
    green = np.empty(len(tokens), np.bool_)
    for i, token in enumerate(tokens):
        green[i] = words[token >> 5 & 3, i] >> (token & 31) & 1
    return green


@njit(cache=True, nogil=True)
def signs(seed: Words, coordinates: int, width: int) -> NDArray[np.float32]:
    """A steering key's vector: ±1 on its support, and 0 elsewhere.

    A sign is the bit of a cell in context 0. The support is drawn in context 1, so the two are independent.
    """
    k0, k1, c2, c3 = np.uint64(seed[0]), np.uint64(seed[1]), np.uint64(seed[2]), np.uint64(seed[3])
    lots = np.empty(width, np.uint64)
    for i in range(width):
        lots[i] = philox(np.uint64(i), np.uint64(1), c2, c3, k0, k1)[0] << _HALF | np.uint64(i)
    cells = np.arange(width).astype(np.uint32)
    positive = is_green(seed, 1 << (GAMMA_DIGITS - 1), np.zeros_like(cells), cells)
    last = np.partition(lots, coordinates - 1)[coordinates - 1]
    vector: NDArray[np.float32] = ((2 * positive - 1) * (lots <= last)).astype(np.float32)
    return vector


def signature(key: Key, width: int) -> NDArray[np.float32]:
    assert key.spec.coordinates and key.spec.coordinates <= width
    vector: NDArray[np.float32] = signs(seed_words(key.seed), key.spec.coordinates, width)
    return vector


def vectors(layers: Iterable[tuple[Key, float]], width: int) -> dict[int, NDArray[np.float32]]:
    """What these keys, each with its δ, add to the residual stream, by layer."""
    sums: dict[int, NDArray[np.float32]] = {}
    for key, delta in layers:
        if key.spec.layer is not None:
            sums[key.spec.layer] = sums.get(key.spec.layer, 0) + np.float32(delta) * signature(key, width)
    return sums


def seed_words(seed: bytes) -> Words:
    return np.frombuffer(seed, "<u4").astype(np.uint32)
