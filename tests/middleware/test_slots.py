import hashlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dyemark import directive
from dyemark.errors import InputError
from dyemark.keys import Secret
from dyemark.marks import KeySpec, Mark, neutral_bias
from dyemark.shares import even_shares
from dyemark_middleware.directives import Directives
from dyemark_middleware.kernel_cpu import CpuSlots
from tests.support import SECRET, green, make_key

keys = st.builds(
    make_key,
    st.text(max_size=4),
    st.sampled_from(["words", "unigram", "kgw"]),
    st.sampled_from([0.125, 0.25, 0.5, 0.75]),
)
layers = st.lists(st.tuples(keys, st.floats(0.1, 4)), max_size=4)


@given(
    st.integers(3, 700), st.lists(st.tuples(layers, layers, st.integers(0, 2**20)), min_size=1, max_size=5)
)
def test_each_row_gets_its_own_marks_and_nothing_of_the_slots_last_holder(width, rows):
    shares = np.random.default_rng(width).integers(0, 3, (2, width), np.uint8)
    shares[:, -1] = 0  # The logits are wider than the vocabulary.
    slots = CpuSlots(len(rows), width, shares[:, :-1])
    before = np.random.default_rng(0).normal(size=(len(rows), width)).astype(np.float32)
    before[:, 2] = -np.inf
    places = np.arange(len(rows))[::-1].copy()
    for place, (earlier, current, _) in zip(places, rows, strict=True):
        slots.assign(place, earlier, 1.0)
        slots.assign(place, current, 0.7)
    after = before.copy()
    slots.apply(after, places, np.array([previous for *_, previous in rows]))
    for old, new, (_, current, previous) in zip(before, after, rows, strict=True):
        bias = sum(
            shares[int(key.spec.wordy)]
            / 2
            * (delta * green(key, range(width), previous) - neutral_bias(key.spec.gamma, delta))
            for key, delta in current
        )
        np.testing.assert_allclose(new, old + bias, atol=1e-5)
        assert current or new.tobytes() == old.tobytes()


def test_a_token_mark_keeps_its_bits_when_steering_comes_before_it():
    site = {"weights": "w", "layer": 0, "coordinates": 64}
    steering, key = SECRET.key(KeySpec(id="s", scheme="steering", tokenizer="t", **site)), make_key()
    slots, row = CpuSlots(1, 999, even_shares(999)), np.zeros((1, 999), np.float32)
    slots.assign(0, [(steering, 1.0), (key, 1.0)], 1.0)
    slots.apply(row, np.array([0]), np.array([0]))
    assert np.array_equal(row[0] > 0, green(key, range(999)))


def test_words_leaves_digits_punctuation_and_spacing_alone_and_marks_every_script(tokenizer):
    def shares(text):
        return tokenizer.shares[1, tokenizer.encode(text)].tolist()

    assert not any(
        shares('{"a": [3.14, -20]}\n    x += 1 — the')
        + tokenizer.shares[:, tokenizer.special_ids].sum(0).tolist()
    )
    assert shares(" people water volcano") == [2, 2, 1]
    for text in "Москва", "東京タワー", "مرحبا":
        assert np.mean(shares(text)) > 0.7
    assert hashlib.sha256(tokenizer.shares.tobytes()).hexdigest()[:16] == "6ba9a48fdb5433f6"


def marked_row(temperature):
    slots, row = CpuSlots(1, 50_000, even_shares(50_000, [0])), np.zeros((1, 50_000), np.float32)
    slots.assign(0, [(make_key(), 3.0)], temperature)
    slots.apply(row, np.array([0]), np.array([0]))
    return row[0]


def test_a_special_token_keeps_its_chance():
    odds = np.exp(marked_row(1.0))
    assert odds[0] / odds.sum() == pytest.approx(1 / 50_000, rel=0.03)
    assert neutral_bias(0.25, 1) == pytest.approx(math.log(0.75 + 0.25 * math.e))


def test_a_high_temperature_does_not_weaken_the_mark():
    np.testing.assert_allclose(marked_row(2.0) / 2, marked_row(1.0))


def test_logits_that_the_kernel_would_overrun_are_refused():
    with pytest.raises(ValueError, match="at most 100 wide"):
        CpuSlots(1, 100, even_shares(100)).apply(np.zeros((1, 200), np.float32), np.array([0]), np.array([0]))


def test_a_request_without_a_valid_directive_gets_the_fallback(monkeypatch):
    key = make_key()
    monkeypatch.setenv(directive.FALLBACK_VARIABLE, directive.seal(SECRET, [Mark(key=key.spec, delta=2)]))
    directives = Directives(SECRET, "t")
    forged = directive.seal(Secret.generate(), [])
    foreign = directive.seal(SECRET, [Mark(key=make_key(tokenizer="other").spec, delta=1)])
    for absent in (
        None,
        {},
        *({"dyemark": text} for text in (3, ["a"], forged, "dm1." + "A" * 10**6, foreign)),
    ):
        assert directives.layers(absent) == ((key, 2),)
    assert directives.layers({"dyemark": directive.seal(SECRET, [])}) == ()
    with pytest.raises(InputError, match="not made with this master secret"):
        Directives(Secret.generate(), "t")
    with pytest.raises(InputError, match="another tokenizer"):
        Directives(SECRET, "other")
