"""A manuscript's prose, and a copy of its file in which only chosen words differ."""

import hashlib
import html
import io
import re
from collections.abc import Iterator, Sequence
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from markdown_it import MarkdownIt

from dyemark.errors import InputError
from dyemark_detectors.works.archives import open_archive, spine
from dyemark_detectors.works.formats import BLOCKS, FRONT_MATTER, NOT_PROSE, reading, source

_MARKDOWN_SYNTAX = re.compile(
    FRONT_MATTER.pattern + r"|\0+|<!--[\s\S]*?-->|^ *\[[^\]\n]+\]: .*"
    r"|`[^`\n]+`|\]\([^)\n]*\)|<[^<>\n]+>|^ *(#+|>|[-*+]) |[*\[\]]|\b_|_\b",
    re.MULTILINE,
)
_UNTOUCHED = {
    *NOT_PROSE,
    "pre",
    "code",
    "w:instrtext",
    "w:deltext",
    "w:movefrom",
    "w:drawing",
    "mc:alternatecontent",
}


class Edit(NamedTuple):
    start: int
    end: int
    wording: str


class _Span(NamedTuple):
    """Prose as it reads. If it is `at` some place in its file, it is spelled so there, and can be edited."""

    text: str
    at: int | None = None


class _Markup(HTMLParser):
    """HTML or WordprocessingML. Unlike a tree, this parser tells where in the source each text is."""

    def __init__(self, markup: str) -> None:
        super().__init__(convert_charrefs=False)
        self.spans: list[_Span] = []
        self._lines = [0, *(found.end() for found in re.finditer("\n", markup))]
        self._inside: list[str] = []
        self.feed(markup)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "body":  # A head's end tag may be left out.
            self._inside.clear()
        if tag in _UNTOUCHED or ("hidden" in dict(attrs) and tag not in ("br", "hr", "img", "input")):
            self._inside.append(tag)
        if tag == "w:vanish":  # Word hides the rest of the run, or else the paragraph's mark.
            self._inside.append("w:r")
        self._gap(tag)

    def handle_endtag(self, tag: str) -> None:
        if tag in self._inside:
            self._inside.remove(tag)
        if tag == "w:ppr" and "w:r" in self._inside:
            self._inside.remove("w:r")
        self._gap(tag)

    def _gap(self, tag: str) -> None:
        if tag in BLOCKS or tag in ("w:p", "w:br", "w:tab"):
            self.spans.append(_Span("\n\n"))

    def handle_data(self, data: str) -> None:
        line, column = self.getpos()
        self.spans += [] if self._inside else [_Span(data, self._lines[line - 1] + column)]

    def handle_entityref(self, name: str) -> None:
        self.spans += [] if self._inside else [_Span(html.unescape(f"&{name};"))]

    def handle_charref(self, name: str) -> None:
        self.handle_entityref(f"#{name}")


def _markdown(text: str) -> Iterator[_Span]:
    lines, last = re.findall(r"[^\r\n]*(?:\r\n?|\n|$)", text), 0
    for block in MarkdownIt("commonmark").parse(text):
        if block.type in ("fence", "code_block", "html_block") and block.map:
            lines[slice(*block.map)] = ["\0" * len(line) for line in lines[slice(*block.map)]]
    for syntax in _MARKDOWN_SYNTAX.finditer("".join(lines)):
        yield _Span(text[last : syntax.start()], last)
        last = syntax.end()
    yield _Span(text[last:], last)


class Manuscript:
    def __init__(self, path: Path) -> None:
        self._path, kind = path, path.suffix.lower()
        self._marked_up = kind in (".html", ".htm", ".xhtml", ".epub", ".docx")
        if not self._marked_up and kind not in (".txt", ".text", ".md", ".markdown"):
            raise InputError(f"{path}: can't be sealed; give its source, as .txt, .md, .html, .epub or .docx")
        with reading(path):
            if kind in (".epub", ".docx"):
                with open_archive(path) as archive:
                    names = spine(path, archive) if kind == ".epub" else ["word/document.xml"]
                    self._parts = {name: archive.read(name).decode() for name in names}
            else:
                source(path)  # refuses what is not text
                self._parts = {"": path.read_bytes().decode()}
        letters: list[str] = []
        self._places: list[tuple[str, int] | None] = []
        for name, part in self._parts.items():
            plain = _markdown(part) if kind in (".md", ".markdown") else [_Span(part, 0)]
            for text, at in [*(_Markup(part).spans if self._marked_up else plain), _Span("\n\n")]:
                letters += text
                self._places += [None if at is None else (name, at + i) for i in range(len(text))]
        spaced = self._marked_up or re.search(r"\S\s*\n[^\S\n]*\n\s*\S", self._parts[""])
        breaks = 2 if spaced else 1  # Without blank lines, each line is a paragraph.
        # One space between words and one line break between paragraphs, however the file is wrapped.
        for gap in re.finditer(r"[\s\ufeff]{2,}|[^\S ]|\ufeff", "".join(letters)):
            letters[slice(*gap.span())] = ["\n" if gap[0].count("\n") >= breaks else " "] + [""] * (
                len(gap[0]) - 1
            )
            self._places[gap.start()] = None
        self._places = [place for place, letter in zip(self._places, letters, strict=True) if letter]
        self.text = "".join(letters)
        self.digest = hashlib.sha256(self.text.encode()).hexdigest()

    def locate(self, start: int, end: int) -> tuple[str, int, int] | None:
        """Where this much of `text` is in the file, unless markup or a line break runs through it."""
        places = self._places[start:end] if end > start else self._places[start - 1 : start]
        if not places or (first := places[0]) is None:
            return None
        if places != [(first[0], first[1] + i) for i in range(len(places))]:
            return None
        return first[0], first[1] + (end == start), first[1] + len(places)

    def copy(self, edits: Sequence[Edit]) -> bytes:
        """`edits` are in order, and can each be located."""
        pieces: dict[str, list[str]] = {name: [] for name in self._parts}
        done = dict.fromkeys(self._parts, 0)
        for edit in edits:
            place = self.locate(edit.start, edit.end)
            assert place
            name, start, end = place
            wording = html.escape(edit.wording, quote=False) if self._marked_up else edit.wording
            pieces[name] += [self._parts[name][done[name] : start], wording]
            done[name] = end
        parts = {
            name: "".join([*pieces[name], part[done[name] :]]).encode() for name, part in self._parts.items()
        }
        if "" in parts:
            return parts[""]
        with ZipFile(self._path) as old, ZipFile(packed := io.BytesIO(), "w") as new:
            for member in old.infolist():
                new.writestr(member, parts.get(member.filename) or old.read(member))
        return packed.getvalue()
