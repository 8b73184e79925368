import math
from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import binom

from dyemark_detectors import tails
from dyemark_detectors.tails import log_tails


@pytest.fixture(autouse=True, params=[0, 1024], ids=["characteristic function", "convolution"])
def both_ways(request, monkeypatch):
    monkeypatch.setattr(tails, "_FEW_CELLS", request.param)


@pytest.mark.parametrize("seed", range(40))
def test_the_tail_equals_enumeration_at_every_sum(seed):
    random = np.random.default_rng(seed)
    size = random.integers(1, 13)
    weights = random.integers(-127, 128, size) // random.choice([1, 1, 20, 60], size)
    gammas = random.choice([1 / 64, 0.25, 0.5, 0.75], size)
    bits = np.array(list(product([0, 1], repeat=size)))
    sums, chances = bits @ weights, np.where(bits, gammas, 1 - gammas).prod(axis=1)
    reached = np.unique(sums)
    expected = np.log([chances[sums >= s].sum() for s in reached])
    assert log_tails(weights, gammas, reached) == pytest.approx(expected, abs=1e-5)


def test_a_tail_far_below_floating_point_equals_the_binomials():
    size, greens = 50_000, np.array([0, 12_000, 12_500, 12_900, 13_500, 20_000, 49_999, 50_000])
    expected = [logsumexp(binom.logpmf(np.arange(k, size + 1), size, 0.25)) for k in greens]
    assert log_tails(np.full(size, 7), np.full(size, 0.25), 7 * greens) == pytest.approx(expected, abs=1e-5)


def test_many_unequal_weights_equal_a_plain_convolution_in_log_space():
    weights = np.random.default_rng(0).integers(-40, 128, 600)
    lowest = weights.clip(None, 0).sum()
    mass = np.full(np.abs(weights).sum() + 1, -np.inf)
    mass[-lowest] = 0
    for weight in weights:
        mass = np.logaddexp(mass + math.log(0.75), np.roll(mass, weight) + math.log(0.25))
    sums = np.linspace(lowest, weights.clip(0).sum(), 40).astype(np.int64)
    expected = [logsumexp(mass[s - lowest :]) for s in sums]
    assert log_tails(weights, np.full(600, 0.25), sums) == pytest.approx(expected, abs=1e-5)


def test_one_dominant_weight_is_no_more_surprising_than_its_own_bit():
    weights = np.array([127] + [1] * 20)
    assert math.exp(log_tails(weights, np.full(21, 1 / 64), np.array([127]))[0]) == pytest.approx(1 / 64)


def test_no_weights_are_no_evidence():
    assert log_tails(np.array([], np.int64), np.array([]), np.array([0])).tolist() == [0]
