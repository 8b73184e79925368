"""Small works for tests."""

import random
import zipfile

from tests.rigs.writers import vocabulary

PARAGRAPHS = [
    "The keeper climbed the stair at dusk, as he had done on every evening for thirty years, and he "
    "didn't stop to rest before he reached the lamp. The wind had gone round to the north, and the gulls "
    "were already coming in low over the water toward the cliffs behind the house.",
    "He trimmed the wick and wiped the salt from the glass with a rag that he kept in his coat for the "
    "purpose. It was almost dark when the first beam went out across the bay, where two fishing boats lay"
    " at anchor & waited for the tide to turn, and someone on the nearer of them raised a hand.",
    "His daughter had written from the city that the lamp would be replaced in the spring by one that "
    "needed no keeper. He read the letter twice by the stove, folded it into the logbook, and said to the"
    " cat that perhaps the spring would be late this year, as it had been once before.",
    "In the morning the sea was flat and the colour of slate. He walked down to the landing with the "
    "empty cans, counted them into the boat, and stood there with his hands in his pockets until the "
    "boatman had rowed out of sight beyond the point. Then he went up to polish the brass.",
]


def write_epub(path, locked=None):
    chapters = {
        "imprint": '<section epub:type="imprint"><p>Printed for us by a printer of our choice.</p></section>',
        "one": "".join(f"<p>{one.replace('&', '&amp;')}</p>\n" for one in PARAGRAPHS[:2]),
        "two": "".join(f"<p>{one}</p>" for one in PARAGRAPHS[2:]),
    }
    items = "".join(f'<item id="{name}" href="{name}.xhtml"/>' for name in reversed(chapters))
    order = "".join(f'<itemref idref="{name}"/>' for name in chapters)
    with zipfile.ZipFile(path, "w") as epub:
        epub.writestr("mimetype", "application/epub+zip")
        epub.writestr(
            "META-INF/container.xml", '<container><rootfile full-path="text/book.opf"/></container>'
        )
        epub.writestr(
            "text/book.opf",
            f'<package xmlns="urn:x"><manifest>{items}</manifest><spine>{order}</spine></package>',
        )
        for name, body in chapters.items():
            epub.writestr(
                f"text/{name}.xhtml",
                f'<?xml version="1.0"?><html><head><title/></head><body>{body}</body></html>',
            )
        if locked:
            epub.writestr(
                "META-INF/encryption.xml", f'<encryption><CipherReference URI="{locked}"/></encryption>'
            )


def made_up(name, paragraphs=4):
    """Words at random, with a place for twins in each sentence."""
    chance, words = (
        random.Random(name),
        [word.strip().lower() for word in vocabulary().values() if len(word) > 4],
    )

    def sentence():
        twin = chance.choice(["perhaps", "almost", "toward", "someone", "didn't", "I'm"])
        return (
            " ".join([*chance.sample(words, 18), twin, *chance.sample(words, 3)])
            .capitalize()
            .replace("i'm", "I'm")
            + "."
        )

    return "\n\n".join(f"{sentence()} {sentence()}" for _ in range(paragraphs)) + "\n"


def reciter(provider, known, wrap=str):
    """A suspect that goes on with the texts that it knows, and makes up the rest."""
    texts = " ".join(" ".join(known).split())

    def answer(body):
        prefix = body.get("prompt") or body["messages"][0]["content"].partition("\n\n")[2]
        _, found, rest = texts.partition(" ".join(prefix.split()) or "\0")
        length = 6 * body["max_tokens"]
        text = wrap(rest[:length]) if found else " " + made_up(prefix)[:length]
        status, reply = provider.completion(text)
        return status, reply | (
            {"choices": [{"index": 0, "text": text, "finish_reason": "length"}]} if "prompt" in body else {}
        )

    return answer
