"""`trace`, `drill` and `quality`."""

import random
from pathlib import Path

import numpy as np
import pytest

from dyemark.errors import InputError
from dyemark.policy import Layer
from dyemark.store.findings import list_standings
from dyemark.store.keys import write_keys
from dyemark.suspects import Probing, Suspect
from dyemark.transcripts import Exchange
from dyemark_detectors import tracing
from dyemark_detectors.grading import Task, grades
from dyemark_detectors.scoring import examine, score
from dyemark_detectors.tokens.weights import TokenWeights
from dyemark_detectors.weighing import Weigher
from dyemark_gateway.actions import commitments, drills, engines, qualities, reports, suspects, traces
from dyemark_gateway.actions.verifications import verify
from dyemark_gateway.describing import describe
from dyemark_gateway.metrics import FindingsCollector
from tests.rigs.bundles import edit, failures, members, save
from tests.rigs.proxy import change_settings, make_home
from tests.rigs.writers import green_words, vocabulary, writer
from tests.support import SECRET, write_rows

PROBING = Probing(tokens=3000, reply_tokens=40, method="counts")


def test_trace_names_the_accounts_that_shared_a_harvest_and_nobody_else(home, provider):
    suspects.add(home, Suspect(name="rival", model="m", url=provider.url), check=False)
    with pytest.raises(InputError, match="no customer has had a key"):
        traces.trace(home, "rival", PROBING)
    keyring = home.keyring()
    with home.database.begin() as connection:
        write_keys(connection, made := [keyring.current(Layer(), f"team:{n}") for n in range(2000)])
    provider.answer = writer(provider, home.house_keys()[0], 0.4)
    nobody = traces.trace(home, "rival", PROBING)
    assert (nobody.verdict, nobody.key, nobody.customers) == ("not_detected", "", ())
    page = Path(reports.write(home, nobody.id).report).read_text()
    assert "customer-" not in page
    assert "strongest of ours" not in page
    assert "2,000 tried" in "".join(describe(nobody))

    leaks = [writer(provider, SECRET.key(made[n].spec), 0.4) for n in (7, 1234)]
    provider.answer = lambda body: random.Random(body["messages"][0]["content"] + "!").choice(leaks)(body)
    suspects.add(home, Suspect(name="capped", model="c", url=provider.url, monthly_tokens=2500), check=False)
    finding = traces.trace(home, "capped", PROBING)
    assert finding.tokens < 2000
    assert {one.name for one in finding.customers} == {"team:7", "team:1234"}
    assert (finding.keys_tried, list_standings(home.database)) == (2000, [])
    assert suspects.get(home, "capped").false_alarms_used == {"schedule": 0, "reserve": 0}
    files = [Path(commitments.disclose(home, one.key).file) for one in finding.customers]
    result = verify(bundle := Path(reports.write(home, finding.id).bundle), files)
    assert (result.verified, result.log10_p) == (True, finding.log10_p), result
    edit(
        forged := members(bundle), "case.json", lambda c: c["finding"]["customers"][0].update(key=made[0].id)
    )
    assert "other customers" in failures(verify(save(home.path / "forged", forged, SECRET), files))["p-value"]


def echoed(method, key, least, most):
    """Prompts that are marked to a log10 p in this range, and replies that only turn them round."""
    ours, plain, chance, rows = green_words(key), list(vocabulary().values()), random.Random(0), []
    for _ in range(400):
        said = [chance.choice(ours if chance.random() < 0.04 else plain) for _ in range(25)]
        rows.append(Exchange(prompt="So" + "".join(said), reply="So" + "".join(reversed(said))))
        [weighing] = method.weigh(rows, [key.spec])
        if all(least < score(side, [key]).log10_p < most for side in (weighing.prompts, weighing.replies)):
            return rows
    raise AssertionError("the prompts never came into that range")


def test_no_echo_passes_the_test_of_replies_and_slips_by_that_of_prompts(tokenizer):
    method = Weigher(tokenizer, TokenWeights(tokenizer))
    specs = (SECRET.spec(Layer(), tokenizer.fingerprint, 0, f"team:{n}") for n in range(1000))
    customers = {SECRET.key(spec): spec.id for spec in specs}
    key = next(iter(customers))
    traced = tracing.trace(method, echoed(method, key, -9, -7), customers, 1e-4)
    audited = examine(method, echoed(method, key, -6, -4), [key], 1e-4, origin="audit")
    for finding in traced, audited:
        assert finding.p_value <= 1e-4
        assert (finding.verdict, finding.reason, finding.customers) == ("inconclusive", "prompts marked", ())


@pytest.mark.slow
def test_a_drill_catches_its_student_under_a_decoy_and_exports_a_test_alert(tmp_path, monkeypatch):
    monkeypatch.setattr(drills, "_REPLY_TOKENS", 48)
    probing = {"tokens": 1000, "reply_tokens": 40}
    home = make_home(tmp_path, SECRET, [Layer(scheme="unigram", delta=8)], probing=probing)
    before = home.stored_keys()
    done = drills.drill(home, [900, 50_000])
    [theft] = done.thefts
    assert (theft.finding.verdict, theft.finding.origin, done.alerted) == ("detected", "drill", True)
    assert 900 <= theft.harvested < 1100
    assert theft.probe_tokens <= theft.finding.tokens
    assert theft.finding.key.startswith("decoy-")
    assert home.stored_keys() == before
    series = {one.name for family in FindingsCollector(home.database).collect() for one in family.samples}
    assert "dyemark_drill_caught_timestamp_seconds" in series
    assert "dyemark_suspect_alerting" not in series
    assert "a drill" in next(describe(theft.finding))
    assert "A drill." in reports.page(home, theft.finding.id)


def test_quality_sees_a_ruinous_mark_and_not_a_vanishing_one(home, tmp_path):
    tasks = [
        {"prompt": f"Which word is missing? one, two, ..., four ({n})", "answer": "the", "expect": "text"}
        for n in range(8)
    ]
    path = write_rows(tmp_path / "tasks", tasks)

    def measures(**layer):
        found = qualities.quality(change_settings(home, marks=[layer]), path, 12)
        return {one.name: one for one in found.measures}

    faint, ruinous = measures(delta=1e-6), measures(scheme="unigram", gamma=1 / 256, delta=30)
    assert all(abs(one.difference) < 1e-6 for one in faint.values())
    assert faint["holds the answer"].low < -0.1
    assert ruinous["KL, nats a token"].low > 1
    assert ruinous["loss on the answers"].low > 5


def test_the_interval_of_a_few_tasks_holds_the_truth_as_often_as_it_says():
    trials = np.random.default_rng(0).normal(size=(2000, 3, 2)).tolist()
    found = [qualities._measure("", pairs) for pairs in trials]
    assert np.mean([one.low < 0 < one.high for one in found]) == pytest.approx(0.95, abs=0.015)


def test_each_text_is_read_under_draws_of_its_own(home):
    texts = [Exchange(prompt="Who rows?", reply="The old man and his son.")] * 2
    along = qualities._along(home, engines.reference(home), texts, [Layer()], 1.0)
    assert len({one.kl() for one, _ in along}) == 2


@pytest.mark.parametrize(
    ("expect", "answer", "good", "bad"),
    [
        ("number", "5 * 240 #### 1,200", "So 5 boxes hold 1200.", "1200 is not 12."),
        ("text", "Paris", "It is paris.", "Lyon"),
        ("json", "", 'Here:\n```json\n{"a": 1}\n```', '{"a": 1'),
        (
            "tool",
            "add",
            '<tool_call>{"name": "add", "arguments": {}}</tool_call>',
            '{"name": "sub", "arguments": {}}',
        ),
        ("python", "", "```python\ndef f():\n    return 1\n```", "```python\ndef f(:\n```"),
    ],
)
def test_a_reply_is_graded_by_what_its_task_expects(expect, answer, good, bad):
    task = Task(prompt="", answer=answer, expect=expect)
    assert [list(grades(task, reply))[-1][1] for reply in (good, bad, "")] == [True, False, False]
