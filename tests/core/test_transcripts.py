import pytest

from dyemark.errors import InputError
from dyemark.transcripts import PIECE_CHARACTERS, Exchange, TextFile, TranscriptFile, tidy


def test_saving_does_not_change_a_long_text(tmp_path):
    text = "".join(f"Line {i} of the café's story.\n" + "\n" * (i % 3) for i in range(3000))
    (tmp_path / "clean").write_text(text)
    (tmp_path / "saved").write_bytes(
        ("\ufeff" + text.replace("s s", "s\xa0s").replace("\n", " \t\r\n")).encode()
    )
    clean, saved = ([tidy(e.reply) for e in TextFile(tmp_path / name)] for name in ("clean", "saved"))
    assert clean == saved
    assert " ".join(clean).split() == text.split()
    assert max(map(len, clean)) < 2 * PIECE_CHARACTERS


def test_rows_may_have_blank_lines_other_fields_nulls_numbers_and_cut_emoji(tmp_path):
    rows = '\ufeff{"prompt": "a", "reply": null, "id": 1}\r\n\r\n{"prompt": "b\\ud83d", "reply": 42}'
    (tmp_path / "t").write_bytes(rows.encode())
    assert list(TranscriptFile(tmp_path / "t")) == [
        Exchange(prompt="a", reply=""),
        Exchange(prompt="b?", reply="42"),
    ]


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        (TextFile, b"", "the file is empty"),
        (TextFile, "text".encode("utf-16"), "not UTF-8"),
        (TextFile, "text".encode("utf-16-le"), "not UTF-8"),
        (TranscriptFile, b'{"prompt": "a", "reply": "b"}\n{"prompt": "private', ":2: not a JSON object"),
        (TranscriptFile, b'["private"]', ":1: item 1: not a JSON object"),
        (TranscriptFile, b"[" * 100_000, ":1: nested too deeply"),
        (TranscriptFile, b'{"prompt": "private"}', ":1: reply: this field is missing"),
        (
            TranscriptFile,
            b'{"prompt": "a", "reply": ["private"]}',
            ":1: reply: must be text",
        ),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_without_its_text(tmp_path, kind, content, message):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        list(kind(tmp_path / "f"))
    assert "private" not in str(caught.value)
