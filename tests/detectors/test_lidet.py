"""Equations 1 to 5 of the paper, each on an example worked by hand."""

import math

import numpy as np
import pytest

from dyemark.errors import InputError
from dyemark.progress import silent
from dyemark_detectors import anchors
from dyemark_detectors.prompts.ranking import entropy, keyless_generalisability, priority
from dyemark_detectors.tokens import lidet
from tests.support import SMALL_MODEL, green, make_key, write_rows

KEY = make_key()
G, G2 = np.flatnonzero(green(KEY, range(100)))[:2].tolist()
R, R2, R3 = np.flatnonzero(~green(KEY, range(100)))[:3].tolist()


def test_equation_1_is_every_anchors_reply_to_every_prompt(home, tmp_path, monkeypatch):
    stored = write_rows(
        tmp_path / "a.jsonl", [{"prompt": p, "reply": p.upper()} for p in ("two", "one", "six")]
    )
    monkeypatch.setattr(anchors, "REPLY_TOKENS", 6)
    replies = anchors.anchor_replies([str(stored), SMALL_MODEL], ["one", "two"], home.database, silent)
    assert [row[0] for row in replies] == ["ONE", "TWO"]
    assert all(row[1] for row in replies)
    monkeypatch.setattr(anchors, "REPLY_TOKENS", 1)
    assert anchors.anchor_replies([SMALL_MODEL], ["two"], home.database, silent) == [replies[1][1:]]
    with pytest.raises(InputError, match="no reply to 1 of the prompts"):
        anchors.anchor_replies([str(stored)], ["one", "ten"], home.database, silent)


def test_equation_2_token_entropy():
    # Frequencies (1/2, 1/4, 1/4) give 1.5 ln 2, and one repeated token gives 0.
    assert entropy([[1, 1, 2, 3], [4, 4]]) == pytest.approx(0.75 * math.log(2))
    assert entropy([[]]) == 0


def test_equation_3_generalisability():
    # Ratios 0.2 and 0.4 lie 0.1 from their mean.
    assert lidet.generalisability(np.array([[0.2, 0.4], [0.3, 0.3]])) == pytest.approx([-0.01, 0])


def test_equation_4_priority():
    # H scales to (0, 1/4, 1), and η to (1, 1/2, 0).
    assert priority([1, 2, 5], [0, -0.01, -0.02]) == pytest.approx([1, 0.75, 1])
    assert priority([3, 3], [0, -1]) == pytest.approx([1, 0])


def test_equation_5_adaptive_threshold():
    # (0.28 − 0.25) / √0.1875 × √7500 = 6.
    assert lidet.adaptive_threshold(0.28, 0.25, 7500, alpha=4) == pytest.approx(10)
    assert lidet.adaptive_threshold(0.22, 0.25, 7500, alpha=2) == pytest.approx(-4)


def test_the_statistic_takes_the_best_prompts_and_their_anchors_ratio():
    replies = [
        [[R, R, R, R], [G, G, G, G]],  # no entropy, and the anchors disagree
        [[G, G2, R, R2], [G, G2, R2, R3]],  # the best
        [[G, R, R, R], [G, R, R, R]],
    ]
    data = lidet.AnchorData(replies, KEY.spec)
    assert data.under(KEY)[0].tolist() == [1, 2, 0]
    suspect = lidet.Trials([[R] * 8, [G] * 8, [G, R, R, R, G, G]], KEY.spec)
    # 9 of 12 tokens are green, and 6 of the anchors' 16; √(12 / 0.1875) = 8.
    assert lidet.statistic(suspect, data, KEY, limit=12) == pytest.approx((0.5 * 8, 0.125 * 8 + 4, 12))


def test_the_keyless_eta_is_the_mean_over_keys():
    replies = [[1, 1, 2, 3], [1, 4, 4], [5, 2]]
    ratios = [[green(make_key(str(i)), reply).mean() for reply in replies] for i in range(4000)]
    expected = lidet.generalisability(np.array(ratios)).mean()
    assert 0.1875 * keyless_generalisability(replies) == pytest.approx(expected, rel=0.05)
