"""Text for mock suspects."""

import random
from functools import cache

from dyemark.models.tokenizer import Tokenizer
from tests.support import MODEL, green


@cache
def vocabulary():
    tokenizer = Tokenizer(MODEL)
    spelled = {token: tokenizer.decode([token]) for token in range(300, 9000)}
    return {token: text for token, text in spelled.items() if text[0] == " " and text[1:].isalpha()}


def green_words(key):
    words = vocabulary()
    return [word for word, bit in zip(words.values(), green(key, list(words)), strict=True) if bit]


def writer(provider, key=None, lean=0.0, length=40):
    """A deterministic suspect. `lean` of its words are taken from the key's green ones."""
    every = list(vocabulary().values())
    ours = green_words(key) if key else every

    def answer(body):
        chance = random.Random(body["model"] + body["messages"][0]["content"])
        count = min(length, body["max_tokens"])
        status, reply = provider.completion(
            "So" + "".join(chance.choice(ours if chance.random() < lean else every) for _ in range(count - 1))
        )
        return status, reply | {
            "usage": {"prompt_tokens": 7, "completion_tokens": count, "total_tokens": 7 + count}
        }

    return answer
