"""How much of a mark's bias each token takes. It never depends on a key (docs/formats.md)."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from dyemark.models.tokenizer import Tokenizer

WHOLE = 2
"""Shares are in halves."""

_TOO_COMMON, _COMMON = 8, 2048

Shares = NDArray[np.uint8]
"""Axes are [whether the scheme is wordy, token]."""


def even_shares(size: int, special_ids: Iterable[int] = ()) -> Shares:
    shares = np.full((2, size), WHOLE, np.uint8)
    shares[:, [token for token in special_ids if token < size]] = 0
    return shares


def token_shares(tokenizer: Tokenizer) -> Shares:
    """A student learns little about a rare token, and one bit is all that a very common one can tell.

    So `words` spends most on those between. A tokenizer numbers its tokens roughly by frequency.
    """
    shares = even_shares(tokenizer.size, tokenizer.special_ids)
    texts = [text.strip() for text in tokenizer.backend.decode_batch([[i] for i in range(tokenizer.size)])]
    words = np.flatnonzero(shares[0] * [len(one) > 2 and one.isascii() and one.isalpha() for one in texts])
    # A token that holds part of a character decodes to U+FFFD.
    shares[1] = [not one.isascii() and any(c.isalpha() or c == "\ufffd" for c in one) for one in texts]
    shares[1, words[_TOO_COMMON:]] = 1
    shares[1, words[_TOO_COMMON : _TOO_COMMON + _COMMON]] = WHOLE
    shares[1, tokenizer.special_ids] = 0
    return shares
