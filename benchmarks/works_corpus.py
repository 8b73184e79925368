"""The works benchmark's stories, how they are split, and the models that memorise them."""

import random
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from benchmarks.harness import MODEL, public_data
from benchmarks.thieves import trained
from dyemark.errors import InputError
from dyemark.models.tokenizer import Tokenizer
from dyemark.models.training import Example
from dyemark.settings import Works
from dyemark_detectors.works.excerpts import Excerpt, cut
from dyemark_detectors.works.formats import documents

SETTINGS = Works()
DEVELOPMENT = 47
"""So many stories serve to choose methods and to fit them. Every figure is from the other 80."""
WORK_TOKENS = 1024
SCALES = (1024, 128, 256, 128, 512, 128, 1024, 128, 256, 128, 512, 128, 256, 128)
"""The paper trains on windows of several lengths. These are our epochs'."""
TRANSFER_PASSAGES, TRANSFER_EPOCHS = 2, 10

tokenizer = cache(Tokenizer)


@cache
def stories() -> dict[str, str]:
    """The opening of each, in a fixed random order."""
    whole = list(documents(public_data("works/stories.jsonl"), "story"))
    for one in whole:
        if isinstance(one, InputError):
            raise one
    random.Random(0).shuffle(whole)
    encode = tokenizer(SETTINGS.base).backend.encode
    return {name: text[: encode(text).offsets[WORK_TOKENS + 8][0]] for name, text in whole}


def development() -> list[str]:
    return list(stories())[:DEVELOPMENT]


def draw(part: str, count: int) -> tuple[list[str], list[str]]:
    """Members and non-members, at random from the stories that nothing is fitted to."""
    drawn = random.Random(part).sample(list(stories())[DEVELOPMENT:], 2 * count)
    return drawn[:count], drawn[count:]


def passages(names: Iterable[str], length: int = 128, ratio: float = 0.1, step: int = 1) -> list[Excerpt]:
    cutter = tokenizer(SETTINGS.base)
    return [one for name in names for one in cut(name, stories()[name], cutter, length, ratio)[::step]]


def _examples(model: str, excerpts: Sequence[Excerpt]) -> list[Example]:
    return [Example(tokenizer(model).encode(one.text)) for one in excerpts]


def papers_split() -> dict[str, list[str]]:
    fitted, (members, others) = development(), draw("paper", 20)
    return {
        "public": fitted[:4],
        "fit members": fitted[4:12],
        "fit others": fitted[12:20],
        "members": members,
        "others": others,
    }


def papers_models() -> tuple[Path, Path]:
    """The reference learns the public works, and the target learns the members too (section 3.1)."""
    split, base = papers_split(), SETTINGS.base
    learned = {
        "reference": split["public"],
        "target": split["public"] + split["fit members"] + split["members"],
    }
    [reference], [target] = (
        trained(name, base, [_examples(base, passages(names, length)) for length in SCALES])
        for name, names in learned.items()
    )
    return reference, target


def transfer_passages() -> list[list[Excerpt]]:
    return [passages(names, step=8 // TRANSFER_PASSAGES) for names in draw("transfer", 40)]


def transfer_model() -> Path:
    return trained("transfer", MODEL, [_examples(MODEL, transfer_passages()[0])] * TRANSFER_EPOCHS)[0]
