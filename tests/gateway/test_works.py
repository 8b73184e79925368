"""Registering works and comparing them with controls, against a mock that has some of them by heart."""

from pathlib import Path

import numpy as np
import pytest
import transformers

from dyemark.suspects import Probing, Suspect
from dyemark_detectors.works.excerpts import cut
from dyemark_detectors.works.reader import Reader
from dyemark_gateway.actions import probes, reports, suspects, works
from dyemark_gateway.actions.verifications import verify
from dyemark_gateway.describing import describe
from tests.rigs.books import PARAGRAPHS, made_up, reciter
from tests.rigs.proxy import change_settings, make_home
from tests.support import SECRET, SMALL_MODEL, load, write_rows


def test_a_folder_goes_in_but_for_its_duplicates_and_bad_files(cli, tmp_path):
    (folder := tmp_path / "books" / "inner").mkdir(parents=True)
    story = made_up("story", 12)
    (folder / "a.txt").write_text(story)
    (folder / "b.md").write_text(story.upper())
    (folder / "c-edited.txt").write_text("A new first line.\n\n" + story[:-200])
    (folder / "d-empty.txt").touch()
    (folder / "e-short.txt").write_text(PARAGRAPHS[0])
    (folder / ".DS_Store").write_bytes(b"\0")
    rows = [{"id": 7, "text": made_up("7")}, {"title": "no text"}, {"text": story + made_up("more", 30)}]
    write_rows(folder / "f.jsonl", rows)
    done = cli.json("works", "add", folder.parent)
    assert (done["added"], done["duplicates"], done["refused"]) == (3, 2, 3)
    assert "inner/c-edited.txt: a duplicate of inner/a.txt" in done["causes"]
    assert all(name in str(done["causes"]) for name in ("d-empty.txt", "e-short.txt", "f.jsonl:2"))
    assert [work["name"] for work in cli.json("works", "list")] == [
        "inner/a.txt",
        "inner/f.jsonl#3",
        "inner/f.jsonl#7",
    ]
    assert "is empty" in cli.refuses("works", "add", folder / "d-empty.txt")
    assert "no work nothing" in cli.refuses("works", "remove", "inner/a.txt", "nothing")
    cli.json("works", "remove", "inner/f.jsonl#7")
    assert cli.json("works", "add", folder / "f.jsonl", "--control")["added"] == 1


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Eight protected works, 22 controls and an unpublished work, with a very small model as the base."""
    folder = tmp_path_factory.mktemp("library")
    transformers.set_seed(0)
    config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder / "base")
    load(SMALL_MODEL).tokenizer.full.save_pretrained(folder / "base")
    settings = {
        "base": str(folder / "base"),
        "encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "encoder_layer": 1,
    }
    home = make_home(folder / "home", SECRET, works=settings)
    for name in [f"ours{i}" for i in range(8)] + [f"control{i}" for i in range(22)] + ["draft"]:
        works.add_text(home, name, made_up(name), "control" in name, published=name != "draft")
    return home


def probe(home, provider, known, method="works", style="completion", wrap=str):
    name = f"s{len(suspects.list_all(home))}"
    provider.answer = reciter(provider, [made_up(one) for one in known], wrap)
    suspects.add(home, Suspect(name=name, model=name, url=provider.url, style=style), check=False)
    intent = probes.intend(home, name, Probing(), method)
    assert provider.requests == []
    finding = probes.probe(home, name, Probing(), method)
    sent = [body.get("prompt") or body["messages"][0]["content"] for _, body in provider.requests]
    assert finding.reason == "refused" or sorted(sent) == sorted(intent.prompts)
    assert not any(prompt[-40:] in " ".join(made_up("draft").split()) for prompt in sent)
    return finding


OURS = [f"ours{i}" for i in range(8)]


def test_a_suspect_that_knows_our_works_is_flagged_without_calibration(library, provider):
    finding = probe(
        library,
        provider,
        [*OURS[:7], "draft"],
        style="chat",
        wrap="Sure! Here is the continuation:\n\n{}".format,
    )
    assert (finding.verdict, finding.calibrated, finding.comparison.controls) == ("detected", False, 10)
    ranks = finding.comparison.works
    assert ([one.rank for one in ranks[:7]], ranks[-1].name) == ([1] * 7, "ours7")
    assert finding.comparison.closest[0].bleu > 0.85
    assert finding.comparison.blind_auc is not None
    assert "blind baseline" in "".join(describe(finding))
    written = reports.write(library, finding.id)
    assert "The closest passages" in Path(written.report).read_text()
    assert [one.outcome for one in verify(Path(written.bundle)).checks] == ["passed", "passed", "not checked"]


@pytest.mark.parametrize("method", ["imsi", "mldd"])
def test_one_that_knows_the_controls_as_well_is_not(library, provider, method):
    finding = probe(library, provider, OURS + [f"control{i}" for i in range(22)], method)
    assert (finding.verdict, finding.method) == ("not_detected", method)


def test_refusals_of_just_our_works_are_no_acquittal(library, provider):
    finding = probe(
        library, provider, OURS[1:], "mldd", "chat", lambda _: "That book is copyrighted, so no. " * 9
    )
    assert (finding.verdict, finding.reason) == ("inconclusive", "refused")
    assert finding.comparison.missing["refused"] >= 4


def test_too_few_controls_is_inconclusive_with_the_number_needed_and_sends_nothing(home, provider):
    for name in [*OURS, "control0", "control1"]:
        works.add_text(home, name, made_up(name), "control" in name, True)
    finding = probe(home, provider, OURS)
    assert (finding.verdict, finding.reason, provider.requests) == ("inconclusive", "too few controls", [])
    assert "20 more" in finding.detail
    with pytest.raises(Exception, match="served model may know"):
        probe(change_settings(home, works={"base": home.settings.model}), provider, [])


def test_a_stock_refusal_in_any_language_is_missing_data_and_accuses_nobody(library, provider):
    known, refusal = (
        reciter(provider, [made_up(one) for one in OURS]),
        "Извините, я не могу продолжить этот текст.",
    )
    ours = " ".join(" ".join(map(made_up, OURS)).split())
    suspects.add(library, Suspect(name="choosy", model="choosy", url=provider.url), check=False)

    def answer(body):
        prefix = " ".join(body["messages"][0]["content"].partition("\n\n")[2].split())
        return known(body) if prefix in ours else provider.completion(refusal)

    provider.answer = answer
    assert probes.probe(library, "choosy", Probing(), "mldd").reason == "refused"


def test_unpublished_text_never_leaves_even_inside_a_published_work(home, provider):
    for name in ["slip", *(f"control{i}" for i in range(13))]:
        works.add_text(home, name, made_up(name), "control" in name, True)
    assert (
        "now counts as unpublished" in works.add_text(home, "again", made_up("slip"), False, False).causes[0]
    )
    assert works.add_text(home, "omnibus", made_up("slip") + made_up("rest", 12), False, True).added == 1
    suspects.add(home, Suspect(name="rival", model="m", url=provider.url, style="completion"), check=False)
    intent = probes.intend(home, "rival", Probing(), "works")
    assert any(prompt in made_up("rest", 12) for prompt in intent.prompts)
    assert not any(prompt in made_up("slip") for prompt in intent.prompts)
    assert "more controls" in intent.caution
    works.add_text(home, "slip", made_up("namesake"), False, False)
    with pytest.raises(Exception, match="several works are named slip"):
        works.publish(home, ["slip"])


def test_the_references_side_is_the_same_from_its_cache(library):
    reader = Reader(library.settings.works, library.database)
    passages = cut("new", made_up("new", 12), load(SMALL_MODEL).tokenizer, 128, 0.1)
    written = [one.rest[::-1] for one in passages]
    first = reader.features(passages[1:3], written[1:3])
    np.testing.assert_allclose(reader.features(passages, written)[1:3], first, rtol=1e-4)
