from types import SimpleNamespace

import pytest

from dyemark.errors import InputError
from dyemark.progress import silent
from dyemark.transcripts import Exchange
from dyemark_detectors.signatures import fitting, sampling
from tests.support import PLAIN_TEXT, SMALL_MODEL, load


def test_of_the_fewest_prompts_four_may_get_too_short_a_reply(monkeypatch):
    model, words = load(SMALL_MODEL), PLAIN_TEXT.split()
    people = [
        Exchange(prompt=f"Story {n}", reply=" ".join(words[n : n + 28])) for n in range(fitting.LEAST_PROMPTS)
    ]
    said = [model.tokenizer.encode(" ".join(reversed(one.reply.split()))) for one in people]

    def fit(short):
        replies = [
            SimpleNamespace(tokens=tokens[:3] if n < short else tokens) for n, tokens in enumerate(said)
        ]
        monkeypatch.setattr(sampling, "sample", lambda *_: replies)
        return fitting.fit_recogniser(model, model, people, silent)

    assert fit(short=4)[2] == 2
    with pytest.raises(InputError, match="answered only 5 prompt"):
        fit(short=5)
