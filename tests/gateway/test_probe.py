"""Probing, against a mock of a third party's API."""

import json
import sqlite3

import pytest
import stamina

from dyemark import rounds
from dyemark.store.looks import list_replies
from dyemark.suspects import Probing, Suspect
from dyemark_gateway.actions import probes, suspects
from dyemark_gateway.metrics import FindingsCollector
from dyemark_gateway.services import free_port
from tests.rigs.proxy import make_home
from tests.support import OTHER_SECRET, write_rows

PROBING = Probing(tokens=600, reply_tokens=30, concurrency=4)


@pytest.fixture(autouse=True)
def no_waiting_between_attempts():
    with stamina.set_testing(True, attempts=3):
        yield


@pytest.fixture
def probe(home, provider):
    """Probes a suspect that repeats each prompt, until a test says otherwise."""
    provider.answer = lambda body: provider.completion(body["messages"][0]["content"])
    suspects.add(home, Suspect(name="rival", model="rival", url=provider.url), check=False)
    return lambda name="rival", probing=PROBING: probes.probe(home, name, probing, "counts")


def test_every_reply_is_stored_with_its_raw_body_in_the_order_of_the_plan(home, provider, probe):
    finding = probe()
    assert (finding.verdict, finding.suspect) == ("not_detected", "rival")
    assert 600 <= finding.tokens < 900
    replies = list(list_replies(home.database, finding.look).values())
    assert [r.prompt for r in replies] == probes.intend(home, "rival", PROBING).prompts[
        : len(provider.requests)
    ]
    first = replies[0]
    assert json.loads(first.raw) == provider.completion(first.prompt)[1]
    assert (first.provider_id, first.completion_tokens, first.served_model) == ("call-1", 11, "rival-2")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda p: (500, {"error": {"message": "down"}}), "endpoint down"),
        (lambda p: (401, {"error": {"message": "who are you?"}}), "endpoint down"),
        (lambda p: (200, "<html>"), "endpoint down"),
        (lambda p: (200, {"choices": 3}), "endpoint down"),
        (lambda p: p.completion("I can't help with that.", "content_filter"), "refused"),
        (lambda p: p.completion("I'm sorry, but I can't help with that."), "refused"),
        (lambda p: (200, {"choices": [{"message": {"content": None, "refusal": "No."}}]}), "refused"),
        (lambda p: p.completion(None, "length"), "too little text"),
    ],
)
def test_missing_replies_are_never_evidence_of_innocence(provider, probe, answer, reason):
    working = provider.answer
    provider.answer = lambda body: working(body) if len(provider.requests) < 30 else answer(provider)
    finding = probe(probing=PROBING.model_copy(update={"tokens": 5000}))
    assert finding.tokens > 300
    assert (finding.verdict, finding.reason) == ("inconclusive", reason)
    assert len(provider.requests) < 100


def test_one_reply_to_most_prompts_is_a_refusal(provider, probe):
    provider.answer = lambda _: provider.completion("Your quota is exhausted. Please top up your account.")
    finding = probe()
    assert finding.tokens > 300
    assert (finding.verdict, finding.reason) == ("inconclusive", "refused")
    assert "same reply" in finding.detail


def test_the_prompts_of_a_probe_by_hand_do_not_depend_on_the_key(home, provider, probe, tmp_path):
    other = make_home(tmp_path / "other", OTHER_SECRET)
    suspects.add(other, Suspect(name="rival", model="rival", url=provider.url), check=False)
    assert probes.intend(other, "rival", PROBING) == probes.intend(home, "rival", PROBING)


def test_an_endpoint_that_is_not_listening_is_down(home, probe):
    suspects.add(home, Suspect(name="gone", model="m", url=f"http://127.0.0.1:{free_port()}/v1"), check=False)
    assert probe("gone").reason == "endpoint down"


def test_a_rejected_key_is_named_as_the_cause(provider, probe):
    provider.answer = lambda _: (401, {"error": {"message": "who are you?"}})
    assert "rejected the API key" in probe().detail


def test_a_cut_emoji_or_a_numeric_id_does_not_end_a_look(provider, probe):
    provider.answer = lambda _: (
        200,
        provider.completion(f"Fine words, {len(provider.requests)} and a half \ud83d")[1] | {"id": 7},
    )
    assert probe().verdict == "not_detected"


def test_a_passing_failure_is_tried_again(home, provider, probe):
    working = provider.answer
    provider.answer = lambda body: (429, {"error": {}}) if len(provider.requests) < 3 else working(body)
    assert {reply.outcome for reply in list_replies(home.database, probe().look).values()} == {"answered"}


def test_only_the_named_api_key_is_sent_and_it_is_never_stored(home, provider, probe, monkeypatch):
    for name in "OPENAI_API_KEY", "HOSTED_VLLM_API_KEY", "RIVAL_KEY":
        monkeypatch.setenv(name, f"hunter2-{name}")
    probe()
    assert not any("hunter2" in str(headers) for headers, _ in provider.requests)
    suspects.add(
        home, Suspect(name="keyed", model="m", url=provider.url, api_key_env="RIVAL_KEY"), check=False
    )
    provider.answer = lambda _: (401, {"error": {"message": provider.requests[-1][0]["authorization"]}})
    probe("keyed")
    assert provider.requests[-1][0]["authorization"] == "Bearer hunter2-RIVAL_KEY"
    provider.answer = lambda _: provider.completion(provider.requests[-1][0]["authorization"])
    probe("keyed")
    assert "hunter2" not in "".join(sqlite3.connect(home.database_file).iterdump())


def test_a_spent_budget_sends_nothing_and_leaves_the_last_verdict_exported(
    home, provider, probe, monkeypatch
):
    monkeypatch.setattr(rounds, "RESERVE_ROUNDS", 1)
    first, asked = probe(), len(provider.requests)
    assert (probe().reason, len(provider.requests)) == ("budget spent", asked)
    samples = {s.name: s.value for f in FindingsCollector(home.database).collect() for s in f.samples}
    assert (samples["dyemark_suspect_tokens"], samples["dyemark_suspect_inconclusive"]) == (first.tokens, 1)


def test_a_private_pool_is_ranked_shown_and_asked(cli, provider, probe, tmp_path):
    anchor = write_rows(
        tmp_path / "anchor.jsonl",
        [
            {"prompt": "dull", "reply": "no no no no"},
            {"prompt": "rich", "reply": "many different words here"},
        ],
    )
    ranked = cli.run("prompts", "rank", anchor, "--anchor", anchor).stdout
    (tmp_path / "pool.jsonl").write_text(ranked)
    options = ["rival", "--pool", tmp_path / "pool.jsonl"]
    assert cli.json("probe", *options, "--dry-run")["prompts"] == ["rich", "dull"]
    assert provider.requests == []
    finding = cli.json("probe", *options, "--method", "lidet", "--anchor", anchor)
    assert (finding["calibrated"], finding["reason"]) == (False, "too little text")
    assert {body["messages"][0]["content"] for _, body in provider.requests} == {"rich", "dull"}
