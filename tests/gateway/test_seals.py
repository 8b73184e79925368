"""Sealing, from the proposal to the exact test."""

import json
import sqlite3
import zipfile
from pathlib import Path

import docx
import numpy as np
import pytest

from dyemark.errors import InputError
from dyemark.findings import now
from dyemark.home import Home
from dyemark.seals import Seal
from dyemark.store.looks import list_replies
from dyemark.suspects import Probing, Suspect
from dyemark.transcripts import Reply
from dyemark.twins import Pair, Twins
from dyemark_detectors.works import leanings, sealed
from dyemark_detectors.works.formats import read_text
from dyemark_detectors.works.manuscripts import Manuscript
from dyemark_gateway.actions import commitments, homes, probes, reports, seals, suspects, works
from dyemark_gateway.actions.verifications import verify
from tests.rigs.books import PARAGRAPHS, made_up, reciter, write_epub
from tests.rigs.proxy import make_home
from tests.support import OTHER_SECRET, SECRET, write_rows

STORY = made_up("sealed", 30)


def seal(home, folder, name="story.txt", text=STORY, canaries=0):
    if text:
        (folder / name).write_text(text)
    sealer = seals.Sealer(home)
    sealer.propose(folder / name, name, canaries)
    return Path(sealer.approve(folder / name, name, home.path / "out").file)


def probe(home, provider, known, name="rival", **fields):
    provider.answer = reciter(provider, known)
    suspects.add(home, Suspect(name=name, model=name, url=provider.url, **fields), check=False)
    return probes.probe(home, name, Probing(), "sealed")


def test_the_author_approves_then_the_key_draws_once(cli, home, tmp_path):
    (story := tmp_path / "story.txt").write_text(STORY)
    out = "--approve", "--out", tmp_path / "out"
    assert "no twins were proposed" in cli.refuses("works", "seal", story, *out)
    file = Path(cli.json("works", "seal", story, "--canaries", 3)["works"][0]["file"])
    assert (file.stat().st_mode & 0o777, cli.json("works", "list")) == (0o600, [])
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    assert sum("canary" in row for row in rows) == 3
    write_rows(file, [rows[0] | {"before": "not there"}])
    assert "pair 1: `before`" in cli.refuses("works", "seal", story, *out)
    write_rows(
        file, [row if "canary" in row else row | {"twins": [row["twins"][0], "XYZZY"]} for row in rows[10:]]
    )
    [done] = cli.json("works", "seal", story, *out)["works"]
    copy = (tmp_path / "out" / "story.txt").read_text()
    assert (done["pairs"], file.exists()) == (len(rows) - 10, False)
    assert 8 < copy.count("XYZZY") < 40
    assert copy[:1000] == STORY[:1000]
    assert "XYZZY" not in "".join(sqlite3.connect(home.database_file).iterdump())

    works.remove(home, ["story.txt"])
    assert seals.Sealer(home).approve(story, "again.txt", tmp_path).seal == done["seal"]
    assert (tmp_path / "again.txt").read_text() == copy
    for text in copy, "A preface.\n\n" + STORY, STORY[: len(STORY) * 2 // 3]:
        with pytest.raises(InputError, match="never sealed twice"):
            seal(home, tmp_path, "other.txt", text)


@pytest.mark.parametrize("style", ["chat", "completion"])
def test_only_a_suspect_that_read_the_published_copy_is_detected(home, provider, tmp_path, style):
    copy = seal(home, tmp_path, canaries=5).read_text()
    with pytest.raises(InputError, match="no sealed work is published"):
        probe(home, provider, [copy], "early")
    assert provider.requests == []
    works.publish(home, ["story.txt"])
    works.remove(home, ["story.txt"])
    finding = probe(home, provider, [copy], style=style)
    assert (finding.verdict, finding.calibrated, finding.tokens > 0) == ("detected", True, True)
    assert finding.log10_p == pytest.approx(-finding.pairs * np.log10(2))
    assert probe(home, provider, [STORY], "reader-of-the-manuscript", style=style).verdict == "not_detected"
    assert probe(home, provider, [], "stranger", style=style).reason == "too little text"


def test_a_seals_bundle_waits_for_its_disclosure_and_then_verifies(home, provider, tmp_path):
    copy = seal(home, tmp_path).read_text()
    works.publish(home, ["story.txt"])
    finding = probe(home, provider, [copy])
    early = reports.write(home, finding.id)
    assert (early.bundle, "Asked" in Path(early.report).read_text()) == (None, False)
    key = Path(commitments.disclose(home, finding.key).file)
    result = verify(Path(reports.write(home, finding.id).bundle), [key])
    assert [one.name for one in result.checks if one.outcome != "passed"] == ["timestamps"]
    assert result.log10_p == finding.log10_p
    with pytest.raises(InputError, match="no sealed work is published"):
        probes.probe(home, "rival", Probing(), "sealed")


def test_the_prompts_are_the_same_under_another_secret_and_decoys_are_uniform(home, provider, tmp_path):
    other = make_home(tmp_path / "other", OTHER_SECRET)
    copies = [seal(one, tmp_path).read_text() for one in (home, other)]
    assert copies[0] != copies[1]
    asked = []
    for one in home, other:
        works.publish(one, ["story.txt"])
        replies = list(list_replies(one.database, probe(one, provider, copies[:1]).look).values())
        asked.append([reply.prompt for reply in replies])
    assert asked[0] == asked[1]
    [stored] = seals.list_all(home)
    pairs = list(zip(leanings.questions({stored.id: stored.twins(SECRET)}, 100), replies, strict=True))
    finding = sealed.judge(pairs, {stored.id: SECRET.key(stored.spec)}, 0.05, 4000, origin="drill")
    assert 0.02 < finding.decoys_detected / 4000 < 0.065


def test_a_sealed_works_wording_never_leaves_as_a_prefix(home, provider, tmp_path):
    for name in ["ours", *(f"control{i}" for i in range(13))]:
        works.add_text(home, name, made_up(name), "control" in name, True)
    works.add_text(home, "manuscript", STORY, False, True)
    copy = seal(home, tmp_path).read_text()
    assert works.add_text(home, "copy", copy, False, True).duplicates == 1
    works.add_text(home, "review", made_up("review", 8) + copy[:700], False, True)
    suspects.add(home, Suspect(name="rival", model="m", url=provider.url, style="completion"), check=False)
    prompts = probes.intend(home, "rival", Probing(), "works").prompts
    assert any(prompt in made_up("review", 8) for prompt in prompts)
    assert not any(" ".join(prompt.split()) in " ".join((copy + STORY).split()) for prompt in prompts)


def test_twins_go_into_backups(home, tmp_path):
    seal(home, tmp_path)
    homes.backup(home, tmp_path / "backup", "a long passphrase")
    homes.restore(Home(tmp_path / "new", {}), tmp_path / "backup", "a long passphrase")
    assert seals.list_all(Home(tmp_path / "new", {})) == seals.list_all(home) != []


@pytest.mark.parametrize("name", ["a.md", "a.html", "a.epub", "a.docx"])
def test_the_copy_keeps_its_format_and_differs_only_in_the_twins(home, tmp_path, name):
    code = "if almost done then go toward the end " * 6
    document = docx.Document()
    for paragraph in PARAGRAPHS:
        document.add_paragraph(paragraph)
    document.save(tmp_path / "a.docx")
    write_epub(tmp_path / "a.epub")
    (tmp_path / "a.md").write_bytes("\r\n\r\n".join([*PARAGRAPHS, f"```\r\n{code}\r\n```\r\n"]).encode())
    (tmp_path / "a.html").write_text(
        f"<p title='{code}'>" + "<p>".join(PARAGRAPHS).replace("&", "&amp;") + f"<pre>{code}</pre>"
    )
    copy, [stored] = seal(home, tmp_path, name, None, canaries=1), seals.list_all(home)
    expected, pairs = read_text(tmp_path / name), stored.twins(SECRET).pairs
    for pair, bit in zip(pairs, sealed.draw(SECRET.key(stored.spec), len(pairs)), strict=True):
        lead = pair.context.removesuffix(f" {pair.canary} ")[-30:]
        old, new = (
            ("", f" {pair.canary} {pair.twins[bit]}.") if pair.canary else (pair.twins[0], pair.twins[bit])
        )
        expected = expected.replace(lead + old, lead + new)
    assert len(pairs) >= 5
    assert read_text(copy) == expected != read_text(tmp_path / name)
    if zipfile.is_zipfile(copy):
        assert zipfile.ZipFile(copy).namelist() == zipfile.ZipFile(tmp_path / name).namelist()
    else:
        assert copy.read_text().count(code) == (tmp_path / name).read_text().count(code)


def test_logprobs_tell_where_the_text_does_not_and_both_twins_are_treated_alike():
    def leaning(twins, text, alternatives=None):
        pair = Pair(start=0, end=0, context="and then ", twins=twins, after="")
        [question] = leanings.questions({"s": Twins(manuscript="", pairs=[pair])}, 1)
        fields = {"outcome": "answered", "raw": "", "asked_at": now(), "answered_at": now()}
        return question.prefix, leanings.leaning(
            question, Reply(prompt=question.prefix, text=text, alternatives=alternatives, **fields)
        )

    assert leaning(("I'm", "I am"), " am here") == ("and then I", 1)
    assert leaning(("I am", "I'm"), " am here") == ("and then I", -1)
    assert leaning(("big", "large"), " bigger") == ("and then", 0)
    tops = {" the": -1.0, " do": -2.0, " don": -4.0, " a": -6.0}
    assert (
        leaning(("don't", "do not"), " the", tops)[1]
        == -leaning(("do not", "don't"), " the", tops)[1]
        == pytest.approx(np.tanh(1))
    )


def test_a_seals_key_and_draw_never_change():
    pair = Pair(start=1, end=4, context="a", twins=("big", "large"), after="b")
    frozen = Seal.freeze(SECRET, "x", Twins(manuscript="m", pairs=[pair]))
    assert (frozen.id, np.packbits(sealed.draw(SECRET.key(frozen.spec), 64)).tobytes().hex()) == (
        "seal-b6b7da315f298675",
        "a1e8950ebabf27e7",
    )


def test_comments_and_nested_code_are_no_prose_and_a_line_can_be_a_paragraph(tmp_path):
    hidden = (
        f"<!-- SECRET\n\n{STORY[:300]} -->\n\n- Run:\n\n  ```\n  SECRET\n  ```\n\nOr:\n\n    SECRET\n\nDone."
    )
    (tmp_path / "a.md").write_bytes(hidden.replace("\n", "\r\n").encode())
    assert Manuscript(tmp_path / "a.md").text.split() == ["Run:", "Or:", "Done."]
    (tmp_path / "a.txt").write_text("\n".join(PARAGRAPHS))
    assert Manuscript(tmp_path / "a.txt").text.strip() == "\n".join(PARAGRAPHS)
