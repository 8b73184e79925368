"""Words in any script, and fingerprints of runs of them."""

import unicodedata
import zlib
from collections.abc import Sequence

import numpy as np
import regex
from numpy.typing import NDArray

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""Scripts that put no space between words. Each of their letters counts as a word."""
RUN = 8

WORD = regex.compile(
    rf"(?V1)[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+|[[{UNSPACED}]&&[\p{{L}}\p{{N}}]]\p{{M}}*"
)


def words(text: str) -> list[str]:
    """Without case or punctuation."""
    return list(WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def runs(said: Sequence[str]) -> NDArray[np.int64]:
    """A hash of each `RUN` words in a row. These are stored, so the hash can never change."""
    codes = np.array([zlib.crc32(word.encode()) for word in said], np.uint64)
    hashes = np.zeros(max(0, len(codes) - RUN + 1), np.uint64)
    for offset in range(RUN):
        hashes = (hashes ^ codes[offset : offset + len(hashes)]) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes.view(np.int64)


def sketch(said: Sequence[str]) -> list[int]:
    """About one run in 64, and at least 8. A text's copy, however it was saved, gives the same ones."""
    hashes = np.unique(runs(said))
    return sorted({*hashes[hashes % 64 == 0].tolist(), *hashes[:8].tolist()})
