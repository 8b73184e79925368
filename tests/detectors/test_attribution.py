import math

import numpy as np
import pytest

from dyemark.transcripts import TextFile
from dyemark_detectors import passages
from dyemark_detectors.attribution import attribute
from dyemark_detectors.tokens.weights import TokenWeights
from dyemark_detectors.weighing import Weigher
from tests.support import green, make_key

HOUSE = make_key("house")
CUSTOMERS = {make_key(f"customer{number}"): f"team:{number}" for number in range(200)}


@pytest.fixture(scope="module")
def lines(tokenizer):
    """Lines of 16 tokens, which favour each given key's green ones."""
    words = [t for t in range(1000, 30_000) if (w := tokenizer.decode([t]))[0] == " " and w[1:].isalpha()]
    random = np.random.default_rng(0)

    def write(count, *keys, delta=1.5):
        odds = np.exp(delta * sum((green(key, words) for key in keys), np.zeros(len(words))))
        return [
            f",{tokenizer.decode(row)}\n"
            for row in random.choice(words, (count, 14), p=odds / odds.sum()).tolist()
        ]

    return write


@pytest.fixture
def check(tokenizer, tmp_path):
    def run(lines, house=((HOUSE,),), customers=None, threshold=1e-4):
        (tmp_path / "text").write_text("".join(lines))
        method = Weigher(tokenizer, TokenWeights(tokenizer))
        return attribute(method, TextFile(tmp_path / "text"), house, customers or {}, threshold)

    return run


def test_the_customer_is_named_and_p_is_corrected_for_the_keys_tried(lines, check):
    key = list(CUSTOMERS)[77]
    text = lines(20, HOUSE, key)
    among, alone = check(text, customers=CUSTOMERS), check(text, customers={key: "team:77"})
    assert (among.customers[0].name, among.customers[0].key, among.keys_tried) == (
        "team:77",
        "customer77",
        201,
    )
    assert (among.verdict, among.key, among.passages) == ("detected", "house+customer77", None)
    assert among.customers[0].log10_p == pytest.approx(alone.customers[0].log10_p + math.log10(200))
    nobodys = check(lines(20, HOUSE), customers=CUSTOMERS)
    assert (nobodys.verdict, nobodys.key, nobodys.customers) == ("detected", "house", ())


def test_short_passages_of_a_long_document_are_found_and_name_their_customer(lines, check):
    """The second lies across the end of a chapter."""
    key = list(CUSTOMERS)[5]
    text = ["\n"] * 3 + lines(100) + lines(20, HOUSE, key) + lines(372) + lines(40, HOUSE, key) + lines(4000)
    found = check(text, customers=CUSTOMERS)
    assert (found.verdict, found.customers[0].name) == ("detected", "team:5")
    for passage, (first, last) in zip(found.passages, [(104, 123), (496, 535)], strict=True):
        assert first - 16 <= passage.first_line <= first + 8
        assert last - 8 <= passage.last_line <= last + 16
        assert passage.excerpt.split(" … ")[0] in " ".join(
            "".join(text[passage.first_line - 1 :][:2]).split()
        )
    assert check(lines(200), customers=CUSTOMERS).passages == ()


def test_two_customers_in_one_document_are_both_named_with_or_without_the_house_key(lines, check):
    a, b = list(CUSTOMERS)[:2]
    text = lines(60) + lines(30, HOUSE, a) + lines(600) + lines(50, HOUSE, b)
    for found in check(text, customers=CUSTOMERS), check(text, (), {a: "team:0", b: "team:1"}):
        assert {customer.name for customer in found.customers} == {"team:0", "team:1"}
        assert len(found.passages) == 2


@pytest.mark.parametrize("blocks", [1, 2, 3, 5, 8, 9, 63, 64])
def test_the_windows_cover_every_block(blocks):
    assert {block for window in passages.spans(blocks) for block in window} == set(range(blocks))


def test_windows_epochs_and_customers_together_keep_to_the_threshold(lines, check):
    text, accused = lines(50), 0
    for number in range(200):
        old, new, *others = (make_key(f"{number}/{name}") for name in range(12))
        found = check(text, [(old,), (new,)], dict.fromkeys(others, "team:x"), threshold=0.1)
        assert found.verdict == "detected" or not (found.customers or found.passages)
        accused += found.verdict == "detected"
    assert 3 <= accused <= 24
