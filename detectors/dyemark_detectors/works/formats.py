"""Reading works from files, each format through its library."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import docx
import lxml.html
import pypdfium2
from markdown_it import MarkdownIt
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from dyemark.errors import InputError, first_line
from dyemark.files import not_text, open_text, require_file
from dyemark.rows import Fields, Layout, holds_rows
from dyemark.transcripts import Text
from dyemark_detectors.works.archives import MAX_BYTES, open_archive, spine
from dyemark_detectors.works.cleaning import CONTROL, body, unwrap, without_running_heads

MAX_CHARACTERS = 16_000_000

BLOCKS = frozenset(
    ("article", "blockquote", "br", "caption", "dd", "div", "dt", "figcaption", "hr", "li", "p", "pre")
) | {"section", "td", "th", "tr", *(f"h{level}" for level in range(1, 7))}
NOT_PROSE = ("head", "script", "style", "noscript", "template", "svg", "nav", "aside", "button", "rt")
FRONT_MATTER = re.compile(r"\A---\r?\n(\w[\w-]*:.*\n)(.*\n)*?(---|\.\.\.)\r?\n")

_PAGE_FURNITURE = (
    "//*[(self::header or self::footer)"
    " and not(ancestor::article or ancestor::section or ancestor::blockquote)]"
    "|//*[@hidden or @role='navigation' or @role='banner' or @role='contentinfo'"
    " or contains(@class, 'pg-boilerplate')]"
)
_PUBLISHERS_PAGES = {"titlepage", "imprint", "colophon", "copyright-page", "toc", "noteref", "pagebreak"}
_BREAK = "\u2029"
_LONGEST_LABEL = 200
_ABOUT_A_WORK = re.compile(
    r"(?<![a-z])(summar(y|ies)|synops[ei]s|(abstract|description|blurb|review|comment|question|answer)s?)$"
)
"""The last word of a field's name says what it holds: `reviewed_chapters` are chapters."""


class Document(NamedTuple):
    name: str
    text: str


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    text: Text
    name: Text = Field("", validation_alias=AliasChoices("name", "id", "title"))


def _holds_prose(value: object, name: str = "") -> bool:
    if isinstance(value, dict):
        return any(_holds_prose(one, own) for own, one in value.items())
    if isinstance(value, list):
        return any(_holds_prose(one, name) for one in value)
    return isinstance(value, str) and len(value) > (0 if name.lower() == "text" else _LONGEST_LABEL)


def _whole(row: Fields) -> Fields:
    """Beside a list of parts, `text` could be a preface, a blurb or all of them again."""
    for name, value in row.items():
        parts = (isinstance(value, list) or name == "chapters") and not _ABOUT_A_WORK.search(name)
        if name != "text" and parts and _holds_prose(value):
            raise ValueError(
                f"{name[:40]}: holds text that would be left out; move it into `text`, or remove the field"
            )
    return row


def source(path: Path) -> str:
    with open_text(path) as file:
        if "\0" in (text := file.read()):
            raise not_text(path)
    return text


def _markup(markup: str | bytes) -> list[str]:
    """Bytes are UTF-8, unless they declare another encoding and have no byte-order mark."""
    if isinstance(markup, bytes):
        declared = re.search(rb"(?i)<(meta[^>]*charset|\?xml[^>]*encoding) *= *[\"']?([\w-]+)", markup[:2048])
        marked = markup.startswith(codecs.BOM_UTF8)
        markup = markup.decode(declared[2].decode() if declared and not marked else "utf-8")
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True)
    data = CONTROL.sub("", markup).replace("\f", " ").replace("\v", " ").lstrip("\ufeff").encode()
    # XHTML may close these in their opening tag, and HTML would read on for their end.
    root = lxml.html.document_fromstring(
        re.sub(rb"<(title|script|style)\b[^>]*/>", b"", data) + b"<p>", parser
    )
    typed = (one for one in root.iter() if _PUBLISHERS_PAGES & {*one.get("epub:type", "").split()})
    for unwanted in [*root.iter(*NOT_PROSE), *root.xpath(_PAGE_FURNITURE), *typed]:
        if unwanted.getparent() is not None:
            unwanted.drop_tree()
    for block in root.iter(*BLOCKS):
        block.text, block.tail = _BREAK + (block.text or ""), _BREAK + (block.tail or "")
    return str(next(root.iter("main"), root).text_content()).split(_BREAK)


def _markdown(path: Path) -> list[str]:
    markdown = MarkdownIt("commonmark").enable("table")
    # A tag that a sentence only mentions would swallow the rest of the file.
    markdown.add_render_rule(
        "html_inline", lambda _, tokens, at, *rest: " " * tokens[at].content.startswith("<br")
    )
    return _markup(markdown.render(FRONT_MATTER.sub("", source(path))))


def _epub(path: Path) -> list[str]:
    with open_archive(path) as epub:
        return [paragraph for name in spine(path, epub) for paragraph in _markup(epub.read(name))]


def _docx(path: Path) -> list[str]:
    open_archive(path).close()
    document = docx.Document(str(path))
    # Through tables, content controls and tracked insertions too, which python-docx's own lists leave out.
    return [
        "".join(run.text for run in paragraph.xpath(".//w:r[not(ancestor::w:moveFrom)]"))
        for paragraph in document.element.body.xpath(".//w:p[not(ancestor::w:p)]")
        if not (paragraph.style or "").upper().startswith("TOC")
    ]


def _pdf(path: Path) -> list[str]:
    try:
        pdf = pypdfium2.PdfDocument(path)
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower() or "security" in str(error).lower():
            raise InputError(f"{path}: an encrypted PDF; save a copy without the password") from None
        raise
    with closing(pdf):
        pages = []
        for page in pdf:
            with closing(page):
                # PDFium marks a hyphen that only breaks a line.
                pages.append(re.sub("[\x02\ufffe](\r\n)?", "", page.get_textpage().get_text_range()))
    if 2 * sum(len(page.strip()) < 20 for page in pages) > len(pages):
        raise InputError(f"{path}: a scanned PDF, with no text on most pages; run OCR on it first")
    return unwrap(without_running_heads(pages))


_READERS: dict[str, Callable[[Path], list[str]]] = {
    **dict.fromkeys((".txt", ".text"), lambda path: unwrap(source(path))),
    **dict.fromkeys((".md", ".markdown"), _markdown),
    **dict.fromkeys((".html", ".htm", ".xhtml"), lambda path: _markup(path.read_bytes())),
    ".epub": _epub,
    ".docx": _docx,
    ".pdf": _pdf,
}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Around the parsing of a file: whatever goes wrong is an `InputError` that names it."""
    with require_file(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MB; split it")
        try:
            yield
        except InputError, OSError:
            raise
        except UnicodeDecodeError:
            raise not_text(path) from None
        except Exception as error:  # each library has errors of its own
            raise InputError(
                f"{path}: damaged, or not {path.suffix} ({first_line(error)}); save it again"
            ) from None


def read_text(path: Path) -> str:
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise InputError(
            f"{path}: not a known format; give .txt, .md, .html, .epub, .docx, .pdf, .jsonl, .json or .csv"
        )
    with reading(path):
        paragraphs = reader(path)
    if sum(map(len, paragraphs)) > MAX_CHARACTERS:
        raise InputError(f"{path}: more than {MAX_CHARACTERS:,} characters; split it")
    return body(paragraphs)


def documents(path: Path, name: str) -> Iterator[Document | InputError]:
    """A file's works: one, or one for each of its rows. A bad row is yielded as its error."""
    try:
        if not holds_rows(path):
            yield Document(name, read_text(path))
            return
        number = 0
        for number, row in enumerate(Layout(_Row, _whole).rows_or_errors(path), start=1):
            yield (
                row
                if isinstance(row, InputError)
                else Document(f"{name}#{row.name or number}", body(unwrap(row.text)))
            )
        if not number:
            raise InputError(f"{path}: the file is empty; save it again with its contents")
    except InputError as error:
        yield error
