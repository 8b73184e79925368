"""Observed and expected counts, summed by cell."""

import numpy as np
from numpy.typing import NDArray

from dyemark.marks import KeySpec
from dyemark.shares import WHOLE, Shares
from dyemark_detectors.methods import Weights

DAMPING = 0.1
"""A student's own habits, not sampling, are the noise in a common cell."""
OFFSET = 0.2
"""Green tokens gain and the others hardly lose, so a cell as frequent as expected is probably red."""
MAX_CELLS = 1 << 20
"""Past this, the cells with the least evidence are dropped, so memory does not grow with the transcript."""

_PENDING_AT_LEAST = 1 << 17


class Tally:
    def __init__(self, spec: KeySpec, shares: Shares) -> None:
        self.spec, self._shares = spec, shares[int(spec.wordy)]
        self._cells = [np.empty(0, np.int64)]
        self._surpluses = [np.empty(0)]
        self._variances = [np.empty(0)]
        self._pending = 0

    def observe(self, previous: NDArray[np.int64], tokens: NDArray[np.int64]) -> None:
        self._add(previous, tokens, np.ones(len(tokens)), np.zeros(len(tokens)))

    def expect(
        self, previous: NDArray[np.int64], tokens: NDArray[np.int64], chances: NDArray[np.float64]
    ) -> None:
        """`tokens[i]` holds the candidates after `previous[i]`, and `chances[i]` their probabilities."""
        self._add(previous[:, None], tokens, -chances, chances * (1 - chances))

    def absorb(self, other: Tally) -> None:
        self._extend(other._cells, other._surpluses, other._variances)

    def weights(self) -> Weights:
        """docs/statistics.md gives the formula."""
        self._merge()
        cells, surplus, variance = self._cells[0], self._surpluses[0], self._variances[0]
        tokens, size = cells.astype(np.uint32), variance + np.abs(surplus) / 2
        values = (surplus - OFFSET * size) / (1 + DAMPING * size)
        shares = self._shares.take(tokens, mode="clip") / WHOLE
        return Weights(self.spec, (cells >> 32).astype(np.uint32), tokens, values * shares**2)

    def _add(
        self,
        previous: NDArray[np.int64],
        tokens: NDArray[np.int64],
        surplus: NDArray[np.float64],
        variance: NDArray[np.float64],
    ) -> None:
        cells = previous << 32 | tokens if self.spec.contextual else tokens
        self._extend([cells.ravel()], [surplus.ravel()], [variance.ravel()])

    def _extend(
        self,
        cells: list[NDArray[np.int64]],
        surpluses: list[NDArray[np.float64]],
        variances: list[NDArray[np.float64]],
    ) -> None:
        self._cells += cells
        self._surpluses += surpluses
        self._variances += variances
        self._pending += sum(map(len, cells))
        if self._pending > max(_PENDING_AT_LEAST, len(self._cells[0])):
            self._merge()

    def _merge(self) -> None:
        cells, index = np.unique(np.concatenate(self._cells), return_inverse=True)
        surplus = np.bincount(index, np.concatenate(self._surpluses)).astype(np.float64)
        variance = np.bincount(index, np.concatenate(self._variances)).astype(np.float64)
        if len(cells) > MAX_CELLS:
            kept = np.argpartition(-np.abs(surplus) - variance, MAX_CELLS)[:MAX_CELLS]
            cells, surplus, variance = cells[kept], surplus[kept], variance[kept]
        self._cells, self._surpluses, self._variances = [cells], [surplus], [variance]
        self._pending = 0
