import base64

from hypothesis import given
from hypothesis import strategies as st

from dyemark import directive
from dyemark.keys import Secret
from dyemark.marks import Mark
from tests.support import SECRET, make_key

MARKS = (Mark(key=make_key("house-a").spec, delta=1.0), Mark(key=make_key("b", "kgw").spec, delta=0.5))
SEALED = directive.seal(SECRET, MARKS)


def test_marks_come_back_and_an_empty_list_differs_from_no_directive():
    assert directive.unseal(SECRET, SEALED) == MARKS
    assert directive.unseal(SECRET, directive.seal(SECRET, [])) == ()


@given(
    st.lists(
        st.tuples(st.text(max_size=40), st.sampled_from(["words", "kgw"]), st.floats(0.01, 100)), max_size=4
    )
)
def test_any_marks_come_back(layers):
    marks = tuple(Mark(key=make_key(name, scheme).spec, delta=delta) for name, scheme, delta in layers)
    assert directive.unseal(SECRET, directive.seal(SECRET, marks)) == marks


def test_it_can_be_neither_read_nor_opened_without_the_secret():
    assert b"house-a" not in base64.urlsafe_b64decode(SEALED.removeprefix(directive.PREFIX))
    assert directive.unseal(Secret.generate(), SEALED) is None


@given(st.integers(0, len(SEALED) - 5))
def test_a_changed_or_cut_directive_is_absent(place):
    changed = SEALED[:place] + ("A" if SEALED[place] != "A" else "B") + SEALED[place + 1 :]
    assert directive.unseal(SECRET, changed) is None
    assert directive.unseal(SECRET, SEALED[:place]) is None


@given(st.one_of(st.none(), st.integers(), st.lists(st.text()), st.text().map("dm1.".__add__)))
def test_anything_else_is_absent(value):
    assert directive.unseal(SECRET, value) is None


def test_secrets_and_seeds_stay_out_of_reprs():
    key = make_key()
    assert repr(SECRET) == "Secret()"
    assert "seed" not in repr(key)
