"""The two weightings of a token mark: `residual` with a reference, and `counts` without."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dyemark.marks import KeySpec
from dyemark.models.tokenizer import Tokenizer
from dyemark_detectors.methods import Reading
from dyemark_detectors.reference import Reference
from dyemark_detectors.tokens.tally import Tally
from dyemark_detectors.windows import Window


class TokenWeights:
    steers = False

    def __init__(self, tokenizer: Tokenizer, reference: Reference | None = None) -> None:
        self.name = "residual" if reference else "counts"
        self.reference = reference.name if reference else None
        self._reference = reference
        self._shares = tokenizer.shares

    def empty(self, spec: KeySpec) -> Tally:
        return Tally(spec, self._shares)

    def read(self, window: Window, specs: Sequence[KeySpec]) -> Reading:
        top = self._reference.top_logprobs(window.tokens.tolist()) if self._reference else None

        def count(spec: KeySpec, places: NDArray[np.intp]) -> Tally:
            tally, at = self.empty(spec), places[window.follows[places]] if spec.contextual else places
            previous = window.tokens[at - 1]
            tally.observe(previous, window.tokens[at])
            if top:
                candidates, logprobs = top[0][at - 1], top[1][at - 1]
                tally.expect(previous, candidates, np.exp(logprobs, dtype=np.float64))
            return tally

        return count
