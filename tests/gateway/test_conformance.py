"""What every scheme and every method must do. A new line in `SCHEMES` or `METHODS` is tested here."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from dyemark import directive
from dyemark.errors import InputError
from dyemark.findings import Finding
from dyemark.marks import SCHEMES, Mark
from dyemark.policy import Layer
from dyemark.store.findings import get_finding
from dyemark.transcripts import Exchange, GivenText
from dyemark_gateway.actions import classifiers, texts
from dyemark_gateway.actions.methods import METHODS
from dyemark_gateway.actions.samples import Sampler
from tests.rigs.books import made_up
from tests.rigs.proxy import make_home
from tests.support import MODEL, SECRET, SMALL_MODEL, steering, write_rows

PROMPTS = [
    f"Tell me about {topic}." for topic in ("rivers", "bread", "trains", "sleep", "chess", "bees", "maps")
]
PAIRS = [
    (scheme, method)
    for scheme, kind in SCHEMES.items()
    for method, entry in METHODS.items()
    if kind.steers != (entry.tests == "token marks")
]


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    @cache
    def make(scheme):
        layer = (
            steering(SMALL_MODEL, 3, 1.2, 768) if SCHEMES[scheme].steers else Layer(scheme=scheme, delta=3)
        )
        home = make_home(folder := tmp_path_factory.mktemp(scheme), SECRET, [layer], SMALL_MODEL)
        home.kept_models, sampler = {}, Sampler(home, 80, 1.0)
        [mark] = home.house_marks()

        def ask(mark):
            said = sampler.ask([(prompt, [mark]) for prompt in PROMPTS])
            return [Exchange(prompt=a, reply=b.text) for a, b in zip(PROMPTS, said, strict=True)]

        ours, others = ask(mark), ask(Mark(key=layer.key_spec("other", mark.key.tokenizer), delta=mark.delta))
        anchor = write_rows(folder / "anchor.jsonl", (one.model_dump() for one in others))
        if layer.steers:
            (folder / "people.txt").write_text(made_up("people", 30))
            classifiers.fit(home, folder / "people.txt", 10, anchor=MODEL)
        return SimpleNamespace(home=home, ours=ours, others=others, anchor=str(anchor))

    return make


def test_every_scheme_and_method_has_a_partner():
    assert ({*dict(PAIRS)}, {method for _, method in PAIRS}) == ({*SCHEMES}, {*METHODS})


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_scheme_travels_in_a_directive_and_its_key_follows_from_its_record(marked, scheme):
    home = marked(scheme).home
    [mark] = directive.unseal(SECRET, directive.seal(SECRET, home.house_marks()))
    [stored] = home.stored_keys()
    assert SECRET.key(mark.key).commitment(stored.plan) == stored.commitment


@pytest.mark.parametrize(("scheme", "method"), PAIRS)
def test_a_method_repeats_itself_stores_its_finding_and_says_whether_it_is_exact(marked, scheme, method):
    case, entry = marked(scheme), METHODS[method]

    def judge(exchanges):
        if "check" in entry.commands:
            return texts.check(case.home, GivenText("\n\n".join(one.reply for one in exchanges)), method)
        return texts.audit(case.home, exchanges, method, anchors=[case.anchor])

    found, again = judge(case.ours[:3]), judge(case.ours[:3])
    assert (found.method, found.calibrated, found.p_value is not None) == (method, entry.exact, entry.exact)
    assert (found.verdict, found.z) == (again.verdict, again.z)
    assert (
        Finding(**get_finding(case.home.database, found.id).model_dump(exclude={"acknowledgement"})) == found
    )
    assert judge([Exchange(prompt=PROMPTS[0], reply=" ")]).verdict == "inconclusive"


@pytest.mark.parametrize(("scheme", "method"), [pair for pair in PAIRS if METHODS[pair[1]].exact])
def test_an_exact_method_finds_our_key_and_holds_its_false_alarm_rate(marked, scheme, method):
    case = marked(scheme)
    assert texts.audit(case.home, case.ours, method).verdict == "detected"
    other = texts.audit(case.home, case.others, method, decoys=1000)
    assert other.verdict == "not_detected"
    assert 0.04 < np.mean(np.array(other.decoy_p_values) <= 0.1) < 0.15


@pytest.mark.parametrize(("scheme", "method"), [("words", "gradient"), ("steering", "counts")])
def test_a_method_refuses_the_other_kind_of_key(marked, scheme, method):
    with pytest.raises(InputError, match="tests only"):
        texts.audit(marked(scheme).home, [], method)
