"""The works benchmark's light training: sealed stories among three times as much other text."""

import random
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from benchmarks.harness import MODEL, public_data
from benchmarks.thieves import trained
from benchmarks.works_corpus import draw, stories, tokenizer
from dyemark.keys import Secret
from dyemark.models.training import Example
from dyemark.seals import Seal
from dyemark_detectors.works import sealed, sealing
from dyemark_detectors.works.formats import read_text
from dyemark_detectors.works.manuscripts import Manuscript
from dyemark_detectors.works.withholding import SealedPlaces

SECRET = Secret(bytes(32))
A_SIDE, EPOCHS, WINDOW = 32, 3, 192


@cache
def sealed_story(name: str) -> SimpleNamespace:
    """Every proposed wording is approved, and there is no canary."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "story.txt").write_text(stories()[name].replace("\n", "\n\n"), "utf-8")
        manuscript, others = Manuscript(path), SealedPlaces({})
        twins = sealing.approve(manuscript, sealing.propose(manuscript, 0, others), others, name)
        key = SECRET.key(Seal.freeze(SECRET, name, twins).spec)
        path.write_bytes(sealing.copy_to_publish(manuscript, twins, sealed.draw(key, len(twins.pairs))))
        return SimpleNamespace(twins=twins, key=key, text=read_text(path))


def sides() -> tuple[list[str], list[str]]:
    return draw("light", A_SIDE)


def models() -> list[Path]:
    """After each epoch. The text is packed, and cut anew each time, with no regard to our passages."""
    encode, chance = tokenizer(MODEL).encode, random.Random(0)
    stream = [token for name in sides()[0] for token in encode(sealed_story(name).text)]
    books = "\n".join(
        read_text(public_data(f"works/{one}")) for one in ("pride-and-prejudice.epub", "frankenstein.txt")
    )
    stream += encode(books)[: 3 * len(stream)]
    epochs = [
        [
            Example(stream[at : at + WINDOW])
            for at in range(chance.randrange(WINDOW), len(stream) - WINDOW, WINDOW)
        ]
        for _ in range(EPOCHS)
    ]
    return trained("light", MODEL, epochs, every_epoch=True)
