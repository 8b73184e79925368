"""The Python API on a real model, and the faults that users of other watermarks have reported."""

import json
import sqlite3
import textwrap
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch
import transformers

from dyemark.store.ledger import list_entries
from dyemark_gateway import Dyemark, DyemarkError, InputError
from dyemark_gateway.actions import keys, ledger
from tests.rigs.proxy import change_settings, make_home
from tests.support import MODEL, PLAIN_TEXT, SECRET, SMALL_MODEL, green, load, steering

TOPICS = "rivers", "bread", "trains", "sleep", "chess", "bees", "glass", "maps"


def generate(prompts, processors, tokens):
    model = load(MODEL)
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    given = model.tokenizer.full.apply_chat_template(
        chats,
        add_generation_prompt=True,
        padding=True,
        return_tensors="pt",
        tokenizer_kwargs={"padding_side": "left"},
    )
    torch.manual_seed(0)
    out = model.network.generate(
        **given, logits_processor=processors, do_sample=True, temperature=0.8, max_new_tokens=tokens
    )
    return out[:, given["input_ids"].shape[1] :]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Under the default mark, for a customer with a key."""
    home, tokenizer = make_home(tmp_path_factory.mktemp("library"), SECRET), load(MODEL).tokenizer.full
    keys.create(home, "acme")
    prompts, ours = [f"Write an essay on {topic}." for topic in TOPICS], Dyemark(home.path)
    with ours.marking(tokenizer, customer="acme", temperature=0.8) as processor:
        tokens = generate(prompts, [processor], 120)
    replies = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    rows = [{"prompt": a, "reply": b} for a, b in zip(prompts, replies, strict=True)]
    text = "\n\n".join(replies)
    return SimpleNamespace(home=home, ours=ours, tokens=tokens, rows=rows, text=text, found=ours.check(text))


def biases(home, width=None, before=((1,),), **options):
    with Dyemark(home.path).marking(tokenizer := load(MODEL).tokenizer.full, **options) as processor:
        return processor(torch.tensor(before).long(), torch.zeros(1, width or len(tokenizer)))[0]


def test_what_generate_wrote_is_logged_detected_and_attributed(written, tmp_path):
    assert (written.found.verdict, [one.name for one in written.found.customers]) == (
        "detected",
        ["team:acme"],
    )
    sampled = len(written.tokens) + int(
        (written.tokens[:, :-1] != load(MODEL).tokenizer.full.eos_token_id).sum()
    )
    entries = list_entries(written.home.database)
    assert {one.customer for one in entries} == {"team:acme"}
    assert (sum(one.requests for one in entries), sum(one.tokens for one in entries)) == (2, 2 * sampled)
    (tmp_path / "rows.json").write_text(json.dumps(written.rows))
    direct, filed = (written.ours.audit(one) for one in (iter(written.rows), str(tmp_path / "rows.json")))
    assert (direct.verdict, direct.log10_p) == ("detected", filed.log10_p)


def test_bad_input_is_an_error_of_ours(written, tmp_path):
    for call, message in (
        (lambda: Dyemark(tmp_path), "dyemark init"),
        (lambda: written.ours.check(tmp_path / "none"), "no such file"),
        (lambda: written.ours.audit([{"prompt": "a"}]), "row 1: reply: this field is missing"),
        (lambda: written.ours.audit(written.rows, decoys=-1), "decoys"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_the_processor_follows_policy_and_rotation_and_never_marks_unlogged(home):
    ours, tokenizer = Dyemark(home.path), load(MODEL).tokenizer.full

    def step():
        with ours.marking(tokenizer) as processor:
            return processor, processor(torch.tensor([[1]]), torch.zeros(1, len(tokenizer)))

    processor, first = step()
    with pytest.raises(RuntimeError, match="ledger"):
        processor(torch.tensor([[1]]), first)
    keys.rotate(home)
    assert not torch.equal(first, step()[1])
    change_settings(home, policy={"mode": "shadow"})
    assert not step()[1].any()
    change_settings(home, policy={"mode": "enforce"}, marks=[steering(MODEL, 3, 1).model_dump()])
    with pytest.raises(InputError, match="can't steer"):
        step()


def test_a_processor_that_was_never_called_is_an_error_unless_the_caller_has_its_own(home):
    ours, tokenizer = Dyemark(home.path), load(MODEL).tokenizer.full
    with pytest.raises(DyemarkError, match=r"unmarked.*logits_processor="), ours.marking(tokenizer):
        pass
    with pytest.raises(KeyError, match="the caller's"), ours.marking(tokenizer):
        raise KeyError("the caller's")
    with ours.marking(tokenizer) as processor:  # Called, though it counts no token.
        processor(torch.tensor([[tokenizer.eos_token_id]]), torch.zeros(1, len(tokenizer)))


def test_logits_wider_than_the_vocabulary_get_the_same_mark_and_none_in_their_padding(home):
    exact = biases(home)
    wide = biases(home, len(exact) + 333)
    assert exact.any() and torch.equal(wide[: len(exact)], exact) and not wide[len(exact) :].any()


@pytest.mark.parametrize("before", [[[]], [[1]]])
def test_the_first_token_is_marked_though_it_has_no_context(home, before):
    home = change_settings(home, marks=[{"scheme": "kgw"}])
    keys.create(home)
    tokens = list(range(100, 2000))
    assert (biases(home, before=before)[tokens] > 0).tolist() == [
        *green(home.house_keys()[0], tokens, sum(before[0]))
    ]


def test_whitespace_that_changed_in_saving_changes_nothing_and_wrapped_lines_little(written, tmp_path):
    saved = "\ufeff" + written.text.replace("\n", " \r\n").replace(" a ", "\xa0a ")
    (tmp_path / "t").write_bytes(saved.encode())
    assert written.ours.check(tmp_path / "t").log10_p == written.found.log10_p
    assert written.ours.check(textwrap.fill(written.text, 72)).verdict == "detected"


def test_marker_and_detector_cannot_be_given_different_parameters(written, tmp_path):
    with pytest.raises(InputError, match="another tokenizer"):
        written.ours.marking(transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)).__enter__()
    home = make_home(tmp_path, SECRET)
    biases(home)
    change_settings(home, marks=[{"scheme": "kgw", "gamma": 0.5}])
    with pytest.raises(InputError, match="keys create"):
        Dyemark(tmp_path).check(written.text)
    keys.create(home.reread())
    found = Dyemark(tmp_path).check(written.text)
    assert (found.verdict, found.key) == ("detected", written.home.house_keys()[0].spec.id)


@pytest.mark.parametrize("kind", ["one green word", "code", "a list"])
def test_repetitive_and_low_entropy_text_accuses_nobody(written, kind):
    tokenizer, common = written.home.tokenizer, list(range(1000, 2000))
    favoured = next(
        t for t, bit in zip(common, green(written.home.house_keys()[0], common), strict=True) if bit
    )
    text = {
        "one green word": tokenizer.decode([favoured]) * 500,
        "code": "".join(f"def get_{n}(self):\n    return self._values[{n}]\n\n" for n in range(25)),
        "a list": "".join(f"{n}. Chapter {n}: see the page that follows\n" for n in range(1, 40)),
    }[kind]
    assert written.ours.check(text).verdict == "not_detected"


def test_a_marked_prompt_is_never_scored_with_the_reply(written, tmp_path):
    rows = [{"prompt": one["reply"], "reply": PLAIN_TEXT} for one in written.rows]
    found = written.ours.audit(rows)
    assert (found.verdict, found.reason, found.p_value > 1e-3) == ("inconclusive", "prompts marked", True)
    for name, text in {
        "log.csv": "Question;Output;Answer\nWhy?;Because.;So.\n",
        "log.json": '[{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}]',
        "log.txt": '{"question": "Why?", "output": "Because.", "answer": "So."}',
    }.items():
        (tmp_path / name).write_text(text)
        for given in [tmp_path / name] if name == "log.csv" else [tmp_path / name, text]:
            with pytest.raises(InputError, match="prompts must not be scored"):
                written.ours.check(given)
    assert written.ours.check(f"Here it is:\n{text}\n{written.text}", method="counts").tokens > 300


def test_a_locked_database_holds_up_no_reply_for_long_and_loses_no_count(home, monkeypatch):
    monkeypatch.setattr("dyemark_middleware.recorder.PARTING_SECONDS", 0.1)
    change_settings(home, policy={"rules": [{"api_key": "ab" * 32, "marks": [{"delta": 9}]}]})
    with closing(sqlite3.connect(home.database_file)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert biases(home, customer="key:" + "ab" * 8).any()
        assert list_entries(home.database) == []
    assert [(one.delta, one.requests, one.tokens) for one in ledger.entries(home)] == [(9, 1, 1)]


@pytest.mark.slow
def test_marked_replies_do_not_run_on_to_the_length_limit(home):
    tokenizer = load(MODEL).tokenizer.full
    prompts = ["Hello.", "Good morning.", "Hi there.", "Can you help me?"] * 4
    with Dyemark(home.path).marking(tokenizer) as processor:
        assert processor(torch.tensor([[1]]), torch.zeros(1, len(tokenizer)))[0, tokenizer.eos_token_id] == 0
        marked = generate(prompts, [processor], 30)
    ended = [int((one == tokenizer.eos_token_id).any(1).sum()) for one in (marked, generate(prompts, [], 30))]
    assert ended[0] >= ended[1] - 2 > 4
