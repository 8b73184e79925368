"""The watcher's judgement, without its scheduler."""

import time
from datetime import timedelta

import numpy as np
import pytest
import stamina

from benchmarks.watcher_rig import scheduled_round
from dyemark.errors import InputError
from dyemark.findings import now
from dyemark.policy import Layer
from dyemark.store.findings import list_findings
from dyemark.store.heartbeats import beat
from dyemark.store.looks import list_looks, list_replies, list_spent
from dyemark.store.rounds import finish_round, get_round, open_rounds, start_round, take_over
from dyemark.store.suspects import adopt_suspects
from dyemark.suspects import Suspect
from dyemark_detectors import scoring
from dyemark_detectors.watcher import agenda
from dyemark_gateway.actions import engines, rounds, suspects
from tests.rigs.proxy import change_settings, make_home
from tests.rigs.writers import writer
from tests.support import MODEL, OTHER_SECRET, SECRET, at_once, steering, write_rows

PROBING = {"tokens": 3200, "reply_tokens": 40, "concurrency": 4, "method": "counts"}


@pytest.fixture
def home(tmp_path):
    with stamina.set_testing(True, attempts=2):
        yield make_home(tmp_path / "home", SECRET, probing=PROBING)


def begin(home, provider, weeks=0, cause="schedule", **fields):
    if not suspects.list_all(home):
        suspects.add(home, Suspect(name="rival", model="m", url=provider.url, **fields), check=False)
    one = suspects.get(home, "rival")
    drafts = agenda.due(one, home.settings.probing, 60, now() + timedelta(weeks=weeks))
    draft = next(draft for draft in drafts if draft.cause == cause)
    return start_round(home.database, one.suspect, draft.model_copy(update={"started_at": now()}))


def take(home, round):
    for part in rounds.PARTS:
        rounds.take_part(home, round, part)
    finish_round(home.database, round.id, round.attempt)
    return list_findings(home.database)[0]


def asked(home, round):
    return [
        [reply.prompt for reply in list_replies(home.database, look.id).values()]
        for look in list_looks(home.database, round.id)
    ]


def test_a_round_stops_at_the_look_that_decides_and_says_why(home, provider):
    provider.answer = writer(provider, home.house_keys()[0], lean=0.15)
    finding = take(home, round := begin(home, provider))
    assert (finding.verdict, finding.threshold) == ("detected", pytest.approx(5e-5 * 7 / 427 / 5))
    assert 200 < finding.tokens <= 1600
    steps = suspects.log(home, "rival", 9)
    assert ("decides the round" in steps[0].reason, "schedule" in steps[-1].reason) == (True, True)
    assert len(steps) - 1 == len(asked(home, round)) < 5


def test_under_two_secrets_a_deterministic_suspect_gets_the_same_prompts_and_weights(
    home, provider, tmp_path, monkeypatch
):
    marked, weighed = writer(provider, home.house_keys()[0], lean=0.5), []
    provider.answer = lambda body: time.sleep(np.random.random() / 50) or marked(body)
    score = scoring.score_settled
    monkeypatch.setattr(
        scoring, "score_settled", lambda w, keys: weighed[-1].append(w[0].values.tolist()) or score(w, keys)
    )
    small = {"tokens": 800, "reply_tokens": 16, "concurrency": 4}
    homes = [change_settings(home, probing=small), make_home(tmp_path / "other", OTHER_SECRET, probing=small)]
    reference = rounds.Remembering(engines.reference(home))
    monkeypatch.setattr(engines, "reference", lambda _: reference)
    looks = []
    for one in homes:
        weighed.append([])
        looks.append((take(one, round := begin(one, provider)).verdict, asked(one, round)))
    (caught, few), (missed, every) = looks
    assert (caught, missed) == ("detected", "not_detected")
    assert 1 < len(few) < len(every)
    assert every[: len(few)] == few
    assert weighed[1][: len(weighed[0])] == weighed[0]
    later = [
        asked(one, take_round)
        for one in homes
        for take_round in [begin(one, provider, 1)]
        if take(one, take_round)
    ]
    assert later[1][: len(later[0])] == later[0]


def test_scouting_spends_where_the_suspect_writes_most_like_our_model(home, provider, tmp_path):
    pool = [
        {"prompt": f"Count on from {n}, for {domain}.", "domain": domain}
        for domain in "abc"
        for n in range(30)
    ]
    probing = {"tokens": 960, "reply_tokens": 20, "pool": str(write_rows(tmp_path / "pool.jsonl", pool))}
    home, noise = change_settings(home, probing=probing), writer(provider)
    plain = "One, two, three, four, five, six, seven, eight, nine, ten."
    provider.answer = lambda body: (
        provider.completion(f"{plain} {len(provider.requests)}")
        if "for c" in body["messages"][0]["content"]
        else noise(body)
    )
    take(home, round := begin(home, provider))
    scouted, *later = asked(home, round)
    assert {prompt[-2] for prompt in scouted} == {*"abc"}
    assert np.mean([prompt[-2] == "c" for look in later[:3] for prompt in look]) > 0.65
    assert any("So c gets most prompts" in step.reason for step in suspects.log(home, "rival", 9))


def test_a_round_that_is_taken_over_goes_on_and_pays_for_nothing_twice(home, provider):
    plain, round = writer(provider), begin(home, provider, concurrency=1)

    def answer(body):
        if len(provider.requests) == 30:
            take_over(home.database, round)
        return plain(body)

    provider.answer = answer
    rounds.take_part(home, round, "marks")
    assert (len(provider.requests), list_findings(home.database)) == (30, [])
    for _ in range(2):
        assert take(home, get_round(home.database, round.id)).verdict == "not_detected"
    assert len(list_findings(home.database)) == 1
    assert (
        len(provider.requests) == len({body["messages"][0]["content"] for _, body in provider.requests}) == 80
    )
    assert list_spent(home.database, now())["rival"].tokens == 80 * 47


@pytest.mark.parametrize(
    "cap", [{"monthly_tokens": 2000}, {"monthly_money": 0.02, "prices": {"input": 10, "output": 10}}]
)
def test_a_cap_is_never_passed_and_ends_as_inconclusive(home, provider, cap):
    provider.answer = writer(provider)
    finding = take(home, begin(home, provider, **cap))
    assert (finding.verdict, finding.reason) == ("inconclusive", "budget spent")
    assert 1500 < list_spent(home.database, now())["rival"].tokens == 47 * len(provider.requests) <= 2000


def test_a_missing_key_or_a_dead_endpoint_is_inconclusive_with_its_cause(home, provider, monkeypatch):
    finding = take(home, begin(home, provider, api_key_env="RIVAL_KEY"))
    assert (finding.reason, "RIVAL_KEY is not set" in finding.detail) == ("our fault", True)
    monkeypatch.setenv("RIVAL_KEY", "k")
    provider.answer = lambda _: (503, {})
    assert take(home, begin(home, provider, 1)).reason == "endpoint down"
    provider.answer = writer(provider)
    for week in 1, 2:
        rounds.take_pulse(home, pulse := begin(home, provider, week, "pulse"))
        finish_round(home.database, pulse.id)
    [again] = open_rounds(home.database)
    assert (again.cause, take(home, again).verdict) == ("retry", "not_detected")


def test_a_new_served_model_brings_one_more_round(home, provider):
    for week, model in enumerate(["v1", "v1", "v2", "v3"], start=1):
        provider.answer = lambda _, model=model: (200, provider.completion("Hello.")[1] | {"model": model})
        rounds.take_pulse(home, pulse := begin(home, provider, week, "pulse"))
        finish_round(home.database, pulse.id)
    [again] = open_rounds(home.database)
    assert (again.cause, again.share) == ("new model", pytest.approx(1e-6))
    assert "from 'v1' to 'v2'" in suspects.log(home, "rival", 9)[-1].reason


def test_a_wrong_url_key_model_or_schedule_is_reported_when_the_suspect_is_added(cli, home, provider):
    assert "not a schedule" in cli.refuses(
        "suspects", "add", "s", "--model", "m", "--url", provider.url, "--schedule", "61 * * * *"
    )
    for status, body, cause in (
        (401, {}, "API key"),
        (404, {}, "no such model"),
        (200, "<html>", "not what such an API"),
    ):
        provider.answer = lambda _, answer=(status, body): answer
        with pytest.raises(InputError, match=cause):
            suspects.add(home, Suspect(name="s", model="m", url=provider.url))
    with pytest.raises(InputError, match="needs its prices"):
        suspects.add(home, Suspect(name="s", model="m", url=provider.url, monthly_money=5))
    assert suspects.list_all(home) == []


def test_suspects_follow_the_settings_and_a_pause_outlives_them(home, provider, tmp_path):
    (tmp_path / "key").write_text("from-a-file\n")
    listed = {"name": "rival", "model": "m", "url": provider.url, "api_key_file": str(tmp_path / "key")}
    home = change_settings(home, suspects=[listed])
    rounds.take_pulse(home, begin(home, provider, cause="pulse"))
    assert provider.requests[0][0]["authorization"] == "Bearer from-a-file"
    suspects.pause(home, "rival")
    assert open_rounds(home.database) == []
    [one] = suspects.list_all(home := change_settings(home, suspects=[listed | {"schedule": "daily"}]))
    assert (one.state, one.suspect.schedule, agenda.due(one, home.settings.probing, 60, now())) == (
        "paused",
        "daily",
        [],
    )
    with pytest.raises(InputError, match="remove it there"):
        suspects.remove(home, "rival")
    beat(home.database, "worker", "elsewhere")
    home = change_settings(home, suspects=[])
    assert suspects.list_all(home) == [one]
    adopt_suspects(home.database, home.settings.suspects)
    assert suspects.list_all(home) == []


@pytest.mark.slow
def test_signatures_are_probed_alone_or_with_marks_and_two_rounds_at_once_agree(provider, tmp_path):
    layers, probing = [Layer(), steering(MODEL, 15, 1.0)], {"tokens": 160, "reply_tokens": 40}
    home, write = make_home(tmp_path / "both", SECRET, layers, probing=probing), writer(provider)
    provider.answer = lambda body: write(body | {"model": ""})
    wanted = {"a": ["signatures"], "b": ["signatures"], "c": ["marks", "signatures"]}
    for name, methods in wanted.items():
        suspects.add(home, Suspect(name=name, model=name, url=provider.url, methods=methods), check=False)
    a, b, c = at_once(lambda name: scheduled_round(home, name, timedelta(0))[1], wanted)
    assert (a.method, c.method) == ("gradient", "residual+gradient")
    assert a.z == b.z != 0
