import json
from pathlib import Path

import numpy as np
import pytest

from dyemark.bits import philox, signature
from dyemark.marks import Plan, Shape
from tests.support import SECRET, green, make_key

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text())


def philox_by_the_book(counter, key):
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * c0, 2**32), divmod(0xCD9E8D57 * c2, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def green_by_the_manual(seed, gamma, context, token):
    s0, s1, s2, s3 = (int.from_bytes(seed[i : i + 4], "little") for i in range(0, 16, 4))
    calls = [philox_by_the_book((token // 128 * 8 + d, context, s2, s3), (s0, s1)) for d in range(8)]
    return (
        sum((words[token // 32 % 4] >> token % 32 & 1) / 2 ** (d + 1) for d, words in enumerate(calls))
        < gamma
    )


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ([0] * 6, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ([0xFFFFFFFF] * 6, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0],
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_gives_the_known_answers_of_random123(inputs, expected):
    assert tuple(word % 2**32 for word in philox(*map(np.uint64, inputs))) == expected
    assert philox_by_the_book(inputs[:4], inputs[4:]) == expected


@pytest.mark.parametrize("gamma", [1 / 256, 0.25, 0.375, 0.5, 0.75, 255 / 256])
def test_bits_follow_the_documented_layout(gamma):
    key = make_key(scheme="kgw", gamma=gamma)
    contexts, tokens = np.random.default_rng(0).integers(0, 300_000, (2, 400)).tolist()
    expected = [green_by_the_manual(key.seed, gamma, *cell) for cell in zip(contexts, tokens, strict=True)]
    assert green(key, tokens, contexts).tolist() == expected


@pytest.mark.parametrize("case", GOLDEN["keys"], ids=lambda case: case["id"])
def test_a_key_gives_the_same_bits_for_ever(case):
    key = SECRET.key(SECRET.spec(Shape(scheme=case["scheme"], gamma=case["gamma"]), GOLDEN["tokenizer"]))
    assert (key.spec.id, key.seed.hex()) == (case["id"], case["seed"])
    assert key.commitment(Plan(pool="p", planner=1, seed="s")) == case["commitment"]
    for run in case["runs"]:
        bits = green(key, range(run["start"], run["start"] + 256), run["context"])
        assert np.packbits(bits).tobytes().hex() == run["bits"]


def test_a_steering_key_gives_the_documented_vector_for_ever():
    case = GOLDEN["steering"]
    key = SECRET.key(SECRET.spec(Shape(**case["shape"]), GOLDEN["tokenizer"]))
    assert (key.spec.id, key.seed.hex()) == (case["id"], case["seed"])
    s0, s1, s2, s3 = np.frombuffer(key.seed, "<u4").tolist()
    support = sorted(range(200), key=lambda i: philox_by_the_book((i, 1, s2, s3), (s0, s1))[0])[:64]
    manual = ["-+"[green_by_the_manual(key.seed, 0.5, 0, i)] if i in support else "." for i in range(200)]
    assert "".join("-.+"[int(sign) + 1] for sign in signature(key, 200)) == "".join(manual) == case["signs"]


def test_the_tokenizer_fingerprint_is_the_same_for_ever(tokenizer):
    assert tokenizer.fingerprint == GOLDEN["tokenizer"]


def test_bits_are_fair_and_independent_across_keys_contexts_and_neighbours():
    tokens = np.arange(200_001)
    one, other = make_key("a", "kgw"), make_key("b", "kgw")
    bits = green(one, tokens, 5)
    assert bits.mean() == pytest.approx(0.25, abs=0.004)
    for rival in green(other, tokens, 5), green(one, tokens, 6), np.roll(bits, 1), np.roll(bits, 128):
        assert abs(np.corrcoef(bits, rival)[0, 1]) < 0.01
