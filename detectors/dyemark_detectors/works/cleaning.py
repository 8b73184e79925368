"""From a file's text to a work's: one paragraph a line, and nothing that the author did not write."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import regex

from dyemark.transcripts import tidy
from dyemark_detectors.works.words import UNSPACED

_WIDEST_WRAP = 140

_EBOOK_START = re.compile(r"(?im)^\*{3} ?START OF TH(E|IS) PROJECT GUTENBERG.*$")
_EBOOK_END = re.compile(r"(?im)^(\*{3} ?END OF TH(E|IS)|End of( the)?) PROJECT GUTENBERG")
_NOTE = re.compile(r"(?i)\[(Transcriber['’]?s? Note|Illustration)[^\[\]]{0,2000}\]")
_BOILERPLATE = re.compile(
    r"(?i)(E-?text prepared by|Produced by)\b.*\b(proofread|HTML version|pgdp)"
    r"|(Copyright )?(©|\(c\) ?\d{4})|Copyright \d{4}|All rights reserved"
    r"|ISBN[- :\d]|(Page )?\d{1,4}( of \d+)?$"
)
_CONTENTS = re.compile(r"(?i)(table of )?contents\.?")
_SENTENCE = regex.compile(
    r"(\p{Ll}\p{Sentence_Terminal}+|[。！？])[\p{Quotation_Mark})]*$"
    r"|^\p{Quotation_Mark}.*[\p{Sentence_Terminal},…—-] ?\p{Quotation_Mark}$"
    r"|^「.*」$"  # Japanese speech ends without a full stop.
)
_UNSPACED = regex.compile(rf"[{UNSPACED}\u3000-\u303f\uff00-\uffef]")
CONTROL = re.compile("\x1b\\[[0-9;]*m|[\0-\x08\x0e-\x1f\xad\u200b\ufffe]")


def unwrap(text: str) -> list[str]:
    """The paragraphs of plain text. A break is a wrap if its line was full, or the sentence goes on."""
    if start := _EBOOK_START.search(text):
        text = text[start.end() :]
    if end := _EBOOK_END.search(text):
        text = text[: end.start()]
    lines = [line.strip() for line in _NOTE.sub("", text).splitlines()]
    lengths = sorted(len(line) for line in lines if line)
    width = lengths[len(lengths) * 9 // 10] if lengths else 0
    paragraphs: list[list[str]] = []
    for last, line in zip(["", *lines], lines, strict=False):
        if not line:
            continue
        full = width <= _WIDEST_WRAP and len(last) + len(line.split()[0][:20]) >= 0.8 * width
        if last and (full or line[0].islower()):
            broken = re.search(r"\w[-—]$", last) or (_UNSPACED.match(last[-1]) and _UNSPACED.match(line))
            paragraphs[-1] += ["" if broken else " ", line]
        else:
            paragraphs.append([line])
    return ["".join(pieces) for pieces in paragraphs]


def without_running_heads(pages: Sequence[str]) -> str:
    """Drop page numbers, and the lines that open or close many pages."""
    lines = [[line for line in page.splitlines() if line.strip()] for page in pages]
    edges = [{i: re.sub(r"\d+", "", page[i]).strip() for i in {0, len(page) - 1} if page} for page in lines]
    counts = Counter(line for page in edges for line in set(page.values()))
    often = {"", *(line for line, count in counts.items() if count >= max(3, len(pages) / 3))}
    return "\n".join(
        line
        for page, edge in zip(lines, edges, strict=True)
        for i, line in enumerate(page)
        if edge.get(i) not in often
    )


def body(paragraphs: Iterable[str]) -> str:
    """Without notices, credits of the scan, a table of contents, or a paragraph's repeats."""
    kept: set[str] = set()
    lines, listing = [], False
    for paragraph in paragraphs:
        line = " ".join(tidy(CONTROL.sub("", paragraph)).split())
        listing = bool(_CONTENTS.fullmatch(line)) or (
            listing and len(line) < 60 and not _SENTENCE.search(line)
        )
        if line and not listing and not (len(line) < 400 and _BOILERPLATE.match(line)) and line not in kept:
            lines.append(line)
            if len(line) > 200:  # People do say short things twice.
                kept.add(line)
    return "\n".join(lines)
