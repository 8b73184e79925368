"""Works from files."""

import textwrap
import zipfile

import docx
import pytest
from reportlab.pdfgen.canvas import Canvas

from dyemark.errors import InputError
from dyemark.models.tokenizer import Tokenizer
from dyemark_detectors.works import archives
from dyemark_detectors.works.excerpts import cut
from dyemark_detectors.works.formats import documents, read_text
from tests.rigs.books import PARAGRAPHS, write_epub
from tests.support import SMALL_MODEL, public_data, write_rows

WRAPPED = [textwrap.wrap(paragraph, 70) for paragraph in PARAGRAPHS]


def write_pdf(path, lines, **options):
    canvas = Canvas(str(path), **options)
    for number, start in enumerate(range(0, len(lines), 4), start=1):
        for i, line in enumerate(
            ["The Keeper's Handbook", *lines[start : start + 4], str(number)] if lines[0] else []
        ):
            canvas.drawString(50, 800 - 14 * i, line)
        canvas.showPage()
    canvas.save()


def write_docx(path):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Confidential"
    for paragraph in PARAGRAPHS[:-1]:
        document.add_paragraph(paragraph[:20]).add_run(paragraph[20:]).bold = True
    document.add_table(1, 1).cell(0, 0).text = PARAGRAPHS[-1]
    document.save(path)


def test_every_format_gives_the_same_text(tmp_path):
    wrapped = "\n\n".join("\n".join(lines) for lines in WRAPPED)
    (tmp_path / "a.TXT").write_bytes(
        f"\ufeff{wrapped}\n\nCopyright © 2026 Us\n".replace("\n", " \r\n").encode()
    )
    (tmp_path / "a.text").write_text("\n".join(PARAGRAPHS))
    (tmp_path / "a.md").write_text(
        "---\ntitle: x\n---\n" + wrapped.replace("lamp", "*[lamp](http://x.example)*")
    )
    paragraphs = "".join(
        f"<p>{one.replace('lamp', '<b>lamp</b>')}<script>go()</script>" for one in wrapped.split("\n\n")
    )
    (tmp_path / "a.html").write_text(
        f"<title>x</title><nav>Home</nav>{paragraphs}<footer>Contact us</footer>"
    )
    write_docx(tmp_path / "a.docx")
    write_epub(tmp_path / "a.epub")
    assert {path.name: read_text(path) for path in tmp_path.iterdir()} == {
        path.name: "\n".join(PARAGRAPHS) for path in tmp_path.iterdir()
    }
    write_pdf(tmp_path / "a.pdf", [line for lines in WRAPPED for line in lines])
    assert read_text(tmp_path / "a.pdf").split() == " ".join(PARAGRAPHS).split()


def test_real_books_lose_their_boilerplate_and_their_wraps():
    book = read_text(public_data("works/frankenstein.txt"))
    assert "Gutenberg" not in book
    assert "\nYou will rejoice to hear that no disaster has accompanied the commencement of an" in book
    assert book.endswith("lost in darkness and distance.")
    novel = read_text(public_data("works/pride-and-prejudice.epub"))
    assert novel.startswith("I\nIt is a truth universally acknowledged")
    assert "Standard Ebooks" not in novel


def test_what_can_not_be_read_is_refused_by_name(tmp_path):
    write_pdf(tmp_path / "scanned.pdf", [""] * 8)
    write_pdf(tmp_path / "encrypted.pdf", WRAPPED[0], encrypt="secret")
    write_epub(tmp_path / "protected.epub", locked="text/one.xhtml")
    (tmp_path / "empty.txt").touch()
    (tmp_path / "damaged.docx").write_text("not a zip")
    (tmp_path / "UTF-8.txt").write_bytes("café".encode("utf-16"))
    with (
        zipfile.ZipFile(tmp_path / "unpacks.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb,
        bomb.open("a", "w") as member,
    ):
        member.writelines(bytes(1 << 20) for _ in range(1 + (archives.MAX_BYTES >> 20)))
    for path in tmp_path.iterdir():
        [refusal] = documents(path, "")
        assert isinstance(refusal, InputError)
        assert path.stem in str(refusal).removeprefix(f"{path}: ")
    write_epub(tmp_path / "fonts.epub", locked="fonts/a.otf")
    assert read_text(tmp_path / "fonts.epub") == "\n".join(PARAGRAPHS)


@pytest.mark.parametrize(
    "text",
    [
        " ".join(PARAGRAPHS * 2),
        "灯台守は毎晩、階段を上って灯をともした。" * 30,
        "Смотритель зажигал лампу. " * 40,
    ],
)
def test_passages_follow_each_other_and_split_no_letter(text):
    passages = cut("w", text, Tokenizer(SMALL_MODEL), 128, 0.1)
    assert len(passages) >= 2
    assert "".join(text.split()).startswith("".join("".join(one.text for one in passages).split()))
    assert all(0.03 < len(one.prefix) / len(one.text) < 0.2 for one in passages)


def test_prose_is_never_lost_to_an_encoding_a_mentioned_tag_or_a_heading(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content)
        return next(documents(tmp_path / name, ""))

    assert read("a.html", "<meta charset=windows-1251><p>Маяк".encode("cp1251")).text == "Маяк"
    assert read("a.html", "\ufeff<meta charset=windows-1252><p>café".encode()).text == "café"
    assert "not UTF-8" in str(read("a.html", "<p>Маяк".encode("cp1251")))
    assert read("a.md", b"Put a <script> in <main> here.\n\nThen go on.").text.endswith("Then go on.")
    assert (
        read("a.md", b"# Contents\n\n- Parts\n\nOpen the box.\n\nLift it out.").text
        == "Open the box.\nLift it out."
    )
    assert read("a.md", b"One \x1b[32mgreen\x1b[0m\x0cpage.").text == "One green page."


@pytest.mark.parametrize(
    "line", ["“Why?”", "'NO!'", "He said, “go home.”", "“But I—”", "« Pourquoi ? »", "„Wer?“", "「そうだ」"]
)
def test_dialogue_ends_a_table_of_contents(tmp_path, line):
    (path := tmp_path / "a.txt").write_text(f"Contents\n\nI.\n\n“The Raven”\n\n{line}\n\nThe end.")
    assert read_text(path) == f"{line}\nThe end."


def test_a_work_with_text_beside_its_text_is_refused_and_not_cut_short(tmp_path):
    long = " ".join(PARAGRAPHS)
    more = [
        {"chapters": [{"Text": "Chapter one."}]},
        {"chapters": {"1": long}},
        {"parts": [{"title": "One", "pages": [long]}]},
        *({name: [long]} for name in ("preview", "preview_chapters", "reviewed_parts", "answer_pages")),
    ]
    labels = {"authors": [{"name": "A. Keeper"}], "tags": ["sea"], "chapters": 12, "summary": long}
    labels |= {"Summaries": [long, long], "reader_reviews": [{"text": long}]}
    rows = [{"title": "T", "text": "Preface."} | one for one in (*more, labels)]
    *refusals, work = documents(write_rows(tmp_path / "a.jsonl", rows), "a")
    for refusal, [field] in zip(refusals, more, strict=True):
        assert isinstance(refusal, InputError) and f"{field}: holds text" in str(refusal)
    assert work == ("a#T", "Preface.")
