"""The exact upper tail of S = Σ w·b, for integer weights w and independent bits b, in log space.

S's distribution is a convolution of binomials, one for each distinct (w, γ), and for many cells is found by
inverting its characteristic function.

A tail too small for floating point is first tilted, which moves the observed sum
to the middle of the distribution: P(S = x) = M(t)·exp(−t·x)·P_t(S = x). Each approximation rounds p up.
"""

import cmath
import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_SLACK = 1e-12
"""Added to each sum of probabilities. It exceeds the rounding error and the mass that is left out."""
_TILT_BELOW = 1e-5
_FEW_CELLS = 1024
"""Up to here, adding one bit at a time is quicker than the characteristic function."""


def log_tails(weights: Integers, gammas: Floats, sums: Integers) -> Floats:
    """ln P(S ≥ s) for each s in `sums`, where bit i is 1 with probability `gammas[i]`."""
    parts = [(gamma, *np.unique(weights[gammas == gamma], return_counts=True)) for gamma in np.unique(gammas)]
    if not weights.any():
        return np.zeros(len(sums))
    chances = np.concatenate([np.full(len(values), gamma) for gamma, values, _ in parts])
    values = np.concatenate([values for _, values, _ in parts])
    counts = np.concatenate([counts for _, _, counts in parts])
    # The commonest first, since they bring the characteristic function to zero soonest.
    order = [i for i in np.argsort(-counts, kind="stable") if values[i]]
    values, counts, chances = values[order], counts[order], chances[order]

    start, mass = _distribution(values, counts, chances)
    above = np.append(mass[::-1].cumsum()[::-1], 0.0)
    tails: Floats = np.log(above[(sums - start).clip(0, len(mass))].clip(0) + _SLACK)
    for i in np.flatnonzero(tails < math.log(_TILT_BELOW)):
        tails[i] = _tilted_tail(values, counts, chances, int(sums[i]))
    return tails.clip(None, 0.0)


def _tilted_tail(values: Integers, counts: Integers, chances: Floats, observed: int) -> float:
    if observed >= (counts * values.clip(0)).sum():
        return float(counts @ np.log(np.where(values > 0, chances, 1 - chances)))
    log_odds = np.log(chances / (1 - chances))

    def tilted(t: float) -> Floats:
        return np.asarray(np.exp(-np.logaddexp(0, -log_odds - t * values)))

    # Any t gives the exact tail; the one that centres the distribution gives it most digits.
    low, high = 0.0, 64.0
    for _ in range(50):
        t = (low + high) / 2
        low, high = (t, high) if (counts * values) @ tilted(t) < observed else (low, t)
    start, mass = _distribution(values, counts, tilted(t))
    beyond = mass[observed - start :]
    log_moment = counts @ (np.log1p(-chances) + np.logaddexp(0, log_odds + t * values))
    scaled = max(0.0, float(beyond @ np.exp(-t * np.arange(len(beyond)))))
    return float(log_moment - t * observed + math.log(scaled + _SLACK))


def _distribution(values: Integers, counts: Integers, chances: Floats) -> tuple[int, Floats]:
    """P(S = x) for each x from the first number on, over a range that misses less than 1e-18."""
    if counts.sum() <= _FEW_CELLS:
        return int((counts * values.clip(None, 0)).sum()), _convolution(values, counts, chances)
    mean = (counts * values) @ chances
    deviation = math.sqrt((counts * values**2) @ (chances * (1 - chances)))
    reach = 10 * deviation + 30 * np.abs(values).max()  # by Bernstein's inequality
    start = int(max(mean - reach, (counts * values.clip(None, 0)).sum()))
    end = int(min(mean + reach, (counts * values.clip(0)).sum()))
    size = 1 << (end - start + 1).bit_length()
    mass = np.fft.irfft(_characteristic(values, counts, chances, start, size), size)
    return start, mass


@njit(cache=True)
def _convolution(values: Integers, counts: Integers, chances: Floats) -> Floats:
    """From the least sum on. A negative weight is a positive one on the opposite bit."""
    size = (counts * np.abs(values)).sum() + 1
    mass, spare, reach = np.zeros(size), np.zeros(size), 1
    mass[0] = 1
    for i in np.argsort(np.abs(values)):
        step, chance = abs(values[i]), chances[i] if values[i] > 0 else 1 - chances[i]
        for _ in range(counts[i]):
            moved = spare[step:]
            for x in range(reach):
                spare[x] = (1 - chance) * mass[x]
            spare[reach : reach + step] = 0
            for x in range(reach):
                moved[x] += chance * mass[x]
            mass, spare, reach = spare, mass, reach + step
    return mass


@njit(cache=True)
def _characteristic(
    values: Integers, counts: Integers, chances: Floats, start: int, size: int
) -> NDArray[np.complex128]:
    """E exp(−iθ(S − start)) at θ = 2πk/size."""
    result = np.zeros(size // 2 + 1, np.complex128)
    turn = 2 * math.pi / size
    for k in range(len(result)):
        log_size, angle = 0.0, turn * (k * start % size)
        for value, count, chance in zip(values, counts, chances):  # noqa: B905 (numba has no `strict`)
            theta = turn * ((k * value + size // 2) % size - size // 2)
            half = math.sin(theta / 2) ** 2
            log_size += 0.5 * count * math.log1p(-min(1.0, 4 * chance * (1 - chance) * half))
            if log_size < -50:
                break
            angle -= count * math.atan2(chance * math.sin(theta), 1 - 2 * chance * half)
        else:
            result[k] = cmath.exp(complex(log_size, angle))
    return result
