"""Bundles, commitments and `verify`."""

import json
import subprocess
import sys
import zipfile
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.harness import ROOT
from benchmarks.watcher_rig import scheduled_round
from dyemark import bundles
from dyemark.errors import DyemarkError, InputError
from dyemark.home import Home
from dyemark.marks import Plan
from dyemark.policy import Layer
from dyemark.suspects import Probing, Suspect
from dyemark_detectors.methods import Weights
from dyemark_detectors.scoring import score_settled
from dyemark_gateway.actions import commitments, homes, keys, probes, reports, suspects, texts
from dyemark_gateway.actions.verifications import verify
from tests.rigs.authority import authority
from tests.rigs.bundles import edit, failures, members, save
from tests.rigs.proxy import make_home
from tests.rigs.third_party import third_party
from tests.rigs.writers import writer
from tests.support import MODEL, OTHER_SECRET, PLAIN_TEXT, SECRET, Cli, green, write_rows

PROBING = {"tokens": 1280, "reply_tokens": 20, "concurrency": 2}
QUICK = Probing(tokens=400, reply_tokens=40, method="counts")


def add_thief(home, provider, lean=0.4):
    provider.answer = writer(provider, home.house_keys()[0], lean)
    suspects.add(home, Suspect(name="rival", model="m", url=provider.url), check=False)


def hand_over(home, finding):
    files = [Path(commitments.disclose(home, name).file) for name in finding.key.split("+")]
    return Path(reports.write(home, finding.id).bundle), files


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A scheduled round of several looks, with scouting, two layers and the real reference."""
    home = make_home(tmp_path_factory.mktemp("case"), SECRET, [Layer(), Layer(scheme="kgw")], probing=PROBING)
    with third_party() as provider:
        add_thief(home, provider, 0.45)
        _, finding = scheduled_round(home, "rival", timedelta())
    assert (finding.verdict, finding.look[-6:] > "look 1") == ("detected", True)
    tested = home.house_keys()
    before = reports.write(home, finding.id, home.path / "before")
    bundle, files = hand_over(home, finding)
    return SimpleNamespace(
        home=home, finding=finding, tested=tested, before=before, bundle=bundle, keys=files
    )


def test_a_bundle_verifies_with_no_home_and_only_the_verify_extra(case, tmp_path):
    extras = ("torch", "transformers", "litellm", "stamina", "fastapi", "dbos", "scipy", "sklearn", "lxml")
    program = f"import sys; sys.modules.update(dict.fromkeys({extras})); import dyemark_gateway.__main__"
    options = [part for key in case.keys for part in ("--key", key)]
    done = subprocess.run(
        [sys.executable, "-c", program, "verify", case.bundle, *options, "--json"],
        cwd=tmp_path,
        env={"HF_HUB_OFFLINE": "1", "HOME": tmp_path},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["verified"], result["log10_p"]) == (True, case.finding.log10_p)
    assert result["weights_on_trust"]
    assert "taken on trust" in result["checks"][-1]["detail"]
    assert result["counts_log10_p"] < -3


def test_given_the_reference_it_recomputes_the_weights_and_the_scouting(case):
    result = verify(case.bundle, case.keys, MODEL)
    assert [one.name for one in result.checks if one.outcome != "passed"] == ["timestamps"]
    assert result.reference_log10_p == pytest.approx(case.finding.log10_p)


def test_plain_numpy_gets_the_same_p_value_from_the_manual(case):
    program = ROOT / "tests/rigs/recompute.py"
    printed = subprocess.check_output([sys.executable, program, case.bundle, *case.keys])
    assert float(printed) == pytest.approx(case.finding.log10_p, abs=1e-6)


def test_until_it_is_disclosed_nothing_shows_the_key(case):
    files, key = members(case.before.bundle), case.tested[0]
    everything = b"".join([*files.values(), Path(case.before.report).read_bytes()])
    for secret in key.seed, SECRET.material:
        assert secret not in everything
        assert secret.hex().encode() not in everything
    assert str(case.home.path).encode() not in everything

    def green_share_of_heaviest(data):
        weights = Weights.unpack(key.spec, data)
        return green(key, weights.tokens[np.argsort(-weights.values)[:40]] % 49_152).mean()

    opened = bundles.masked(files["weights/0.bin"], key, case.finding.id)
    assert green_share_of_heaviest(files["weights/0.bin"]) < 0.2 < 0.35 < green_share_of_heaviest(opened)
    unopened = verify(Path(case.before.bundle))
    assert (unopened.verified, failures(unopened), unopened.p_value) == (False, {}, None)
    assert verify(Path(case.before.bundle), case.keys).verified


def change_reply(files, _):
    edit(
        files,
        "replies/0/0000001.json",
        lambda reply: reply.update(text="So" + "".join(f" {word}" for word in reply["text"].split()[:0:-1])),
    )


def add_reply(files, _):
    files["replies/0/0000099.json"] = files["replies/0/0000001.json"]


def drop_reply(files, _):
    del files["replies/0/0000001.json"]


def change_prompt(files, _):
    edit(files, "replies/1/0000000.json", lambda reply: reply.update(prompt="Name some green words."))


def change_pool(files, _):
    edit(files, "pool.json", lambda rows: rows.pop())


def change_weights(files, _):
    data = np.frombuffer(files["weights/0.bin"], np.uint8).copy()
    data[8::9] ^= 1
    files["weights/0.bin"] = data.tobytes()


def double_cells(files, case):
    key, id = case.tested[0], case.finding.id
    files["weights/0.bin"] = bundles.masked(bundles.masked(files["weights/0.bin"], key, id) * 2, key, id)


def change_threshold(files, _):
    edit(files, "case.json", lambda case: case["finding"].update(threshold=0.01))


def change_share_too(files, _):
    def loosen(case):
        case["round"]["share"] = 1.0
        for one in case["finding"], *case["looks"]:
            one["threshold"] = 0.2

    edit(files, "case.json", loosen)


def drop_all_as_if_spent(files, _):
    for name in [name for name in files if name.startswith("replies/")]:
        del files[name]
    edit(files, "case.json", lambda case: case["finding"].update(reason="budget spent"))


def change_suspect(files, _):
    edit(files, "case.json", lambda case: case["finding"].update(suspect="another"))


def break_tokenizer(files, _):
    edit(
        files,
        "tokenizer.json",
        lambda one: one.update(normalizer={"type": "Precompiled", "precompiled_charsmap": None}),
    )


def change_p(files, _):
    edit(files, "case.json", lambda case: case["finding"].update(log10_p=-99))


def pose_as_best_of_ten(files, case):
    """Only a trace is corrected for the keys tried."""
    claim = {"keys_tried": 10, "log10_p": case.finding.log10_p + 1, "p_value": case.finding.p_value * 10}
    edit(files, "case.json", lambda one: one["finding"].update(claim))


@pytest.mark.parametrize(
    ("forge", "outsiders", "operators"),
    [
        (change_reply, "changed reply: replies/0/0000001", ("replies", "a changed, added or dropped reply")),
        (add_reply, "added reply: replies/0/0000099", ("plan", "a prompt outside the plan")),
        (drop_reply, "dropped reply: replies/0/0000001", ("plan", "a dropped reply")),
        (change_prompt, "changed reply", ("plan", "a prompt outside the plan")),
        (change_pool, "changed file: pool.json", ("plan", "the pool is not the one")),
        (change_weights, "changed weights", ("p-value", "changed weights")),
        (double_cells, "changed weights", ("p-value", "a cell is listed twice")),
        (change_threshold, "changed file: case.json", ("threshold", "a changed threshold")),
        (change_share_too, "changed file", ("threshold", "a changed threshold")),
        (drop_all_as_if_spent, "dropped reply", ("plan", "a dropped reply")),
        (change_suspect, "changed file", ("replies", "another suspect")),
        (break_tokenizer, "changed file", ("plan", "does not load")),
        (change_p, "changed file: case.json", ("p-value", "the finding says -99")),
        (pose_as_best_of_ten, "changed file: case.json", ("p-value", "the finding says")),
    ],
)
def test_each_forgery_is_named_even_if_the_operator_signs_it(case, tmp_path, forge, outsiders, operators):
    forge(files := members(case.bundle), case)
    assert outsiders in failures(verify(save(tmp_path / "a", files), case.keys))["files"]
    signed = verify(save(tmp_path / "b", files, SECRET), case.keys)
    assert not signed.verified
    assert "files" not in failures(signed)
    assert operators[1] in failures(signed)[operators[0]]


def test_weights_that_were_picked_to_suit_the_key_pass_on_trust_and_fail_the_reference(case, tmp_path):
    files, layers = members(case.bundle), []
    for number, key in enumerate(case.tested):
        cells = np.frombuffer(
            bundles.masked(files[f"weights/{number}.bin"], key, case.finding.id), np.uint8
        ).copy()
        layer = Weights.unpack(key.spec, cells.tobytes())
        cells[8::9][green(key, layer.tokens, layer.contexts)] = 127
        files[f"weights/{number}.bin"] = bundles.masked(cells.tobytes(), key, case.finding.id)
        layers.append(Weights.unpack(key.spec, cells.tobytes()))
    [better] = score_settled(layers, [case.tested])
    edit(
        files,
        "case.json",
        lambda c: c["finding"].update(log10_p=better.log10_p, p_value=better.p_value, z=better.z),
    )
    forged = save(tmp_path / "forged", files, SECRET)
    assert verify(forged, case.keys).checks[-1].outcome == "not checked"
    assert "changed weights" in failures(verify(forged, case.keys, MODEL))["weights"]


def test_another_key_or_signer_is_named(case, tmp_path):
    given = json.loads(case.keys[0].read_text())
    (wrong := tmp_path / "key").write_text(json.dumps(given | {"seed": "0" * 32}))
    assert "another key" in failures(verify(case.bundle, [wrong, case.keys[1]]))["commitment"]
    other = make_home(tmp_path / "other", OTHER_SECRET)
    stranger = Path(commitments.disclose(other, other.house_marks()[0].key.id).file)
    assert "another key" in failures(verify(case.bundle, [stranger]))["commitment"]
    resigned = save(tmp_path / "resigned", members(case.bundle), OTHER_SECRET)
    assert "not the signer" in failures(verify(resigned, case.keys))["signature"]
    edit(files := members(case.bundle), "manifest.json", lambda manifest: manifest["files"].popitem())
    done = Cli(tmp_path).run("verify", save(tmp_path / "edited", files))
    assert (done.returncode, done.stdout.splitlines()[-1][:17]) == (1, "FAILED: signature")


def test_a_bundle_that_is_not_one_is_refused_with_the_reason(case, tmp_path, monkeypatch):
    def refusal(path):
        with pytest.raises(InputError) as caught:
            verify(path, case.keys)
        return str(caught.value)

    files, path = members(case.bundle), tmp_path / "bundle"
    path.write_bytes(case.bundle.read_bytes()[:-500])
    assert "cut short" in refusal(path)
    for name in "../x.json", "/x.json", "replies/../../x.json", "C:\\x.json":
        assert "leaves the bundle's folder" in refusal(save(path, files | {name: b""}))
    assert "its format is 2" in refusal(save(path, files | {"manifest.json": b'{"format": 2, "new": 1}'}))
    assert "case.json: Invalid JSON" in refusal(save(path, files | {"case.json": b"\x80\x04cos\nsystem\n."}))
    assert "too large" in refusal(save(path, files | {"zeros.bin": bytes(bundles.MAX_FILE_BYTES + 1)}))
    with zipfile.ZipFile(save(path, files), "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("case.json", files["case.json"])
    assert "two files of one name" in refusal(path)
    monkeypatch.setattr(bundles, "MAX_FILES", 5)
    assert "too large" in refusal(case.bundle)
    assert list(tmp_path.iterdir()) == [path]


def test_what_can_not_be_replayed_is_not_verified(case, tmp_path):
    def newer(document):
        for look in document["looks"]:
            look["plan"]["planner"] = 2
        for key, ours in zip(document["keys"], case.tested, strict=True):
            plan = Plan(**key["plan"] | {"planner": 2})
            later = {"kind": "plan", "plan": dict(plan), "commitment": ours.commitment(plan)}
            key["amendments"].append(later | {"key": ours.spec.id, "at": key["created_at"]})

    edit(files := members(case.bundle), "case.json", newer)
    result = verify(save(tmp_path / "newer", files, SECRET), case.keys)
    assert (result.verified, failures(result)) == (False, {})


def test_marked_prompts_can_not_be_relabelled_as_a_detection(home, provider, tmp_path):
    answer, rows = writer(provider, home.house_keys()[0], 0.5), []
    for n in range(24):
        reply = answer({"model": "m", "max_tokens": 40, "messages": [{"content": str(n)}]})[1]
        rows.append(reply["choices"][0]["message"]["content"])
    pairs = [{"prompt": prompt, "reply": reply} for prompt, reply in zip(rows[::2], rows[1::2], strict=True)]
    finding = texts.audit(home, write_rows(tmp_path / "rows", pairs), "counts")
    assert finding.reason == "prompts marked"
    bundle, files = hand_over(home, finding)
    assert verify(bundle, files).verified
    edit(
        forged := members(bundle), "case.json", lambda c: c["finding"].update(verdict="detected", reason=None)
    )
    assert (
        "prompts carry the mark" in failures(verify(save(tmp_path / "f", forged, SECRET), files))["weights"]
    )


def leaves(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    yield path
    for name, child in children:
        yield from leaves(child, (*path, name))


@given(st.data(), st.sampled_from([None, 0, -1, 1e9, "", "x", "2027-01-01T00:00:00", [], {}]))
def test_no_value_in_a_case_crashes_the_verifier(case, data, value):
    files = members(case.bundle)
    document = json.loads(files["case.json"])
    *parents, last = data.draw(st.sampled_from([p for p in leaves(document) if p and "growth" not in p]))
    place = document
    for name in parents:
        place = place[name]
    place[last] = value
    files["case.json"] = json.dumps(document).encode()
    try:
        result = verify(save(case.home.path / "fuzzed", files, SECRET), case.keys)
    except InputError:
        return
    assert not result.verified or result.log10_p == case.finding.log10_p


def test_disclosing_hands_over_one_key_replaces_it_and_bars_it(home, cli, provider, tmp_path):
    [acme], [other] = keys.create(home, "acme"), keys.create(home, "other")
    [old] = home.house_keys()
    done = cli.json("keys", "disclose", old.spec.id)
    text = Path(done["file"]).read_text()
    assert old.seed.hex() in text
    assert Path(done["file"]).stat().st_mode & 0o777 == 0o600
    [new] = home.house_keys()
    assert new.spec.id == done["successors"][0]["id"] != old.spec.id
    for secret in SECRET.material, new.seed, SECRET.key(acme.spec).seed:
        assert secret.hex() not in text
    (file := tmp_path / "text").write_text(PLAIN_TEXT)
    assert "has been disclosed" in cli.refuses("check", file, "--key", old.spec.id)
    assert "never overwrites" in cli.refuses("keys", "disclose", old.spec.id)
    commitments.disclose(home, acme.id)
    tried = {key.spec.id for key in keys.of_customers(home)}
    assert (other.id in tried, acme.id in tried, len(tried)) == (True, False, 2)

    homes.backup(home, tmp_path / "backup", "a long passphrase")
    homes.restore(restored := Home(tmp_path / "restored", {}), tmp_path / "backup", "a long passphrase")
    assert restored.house_keys() == [new]

    add_thief(home, provider)
    answer = provider.answer
    provider.answer = lambda body: (
        len(provider.requests) == 3 and commitments.disclose(home, new.spec.id),
        answer(body),
    )[1]
    with pytest.raises(DyemarkError, match="disclosed during the probe"):
        probes.probe(home, "rival", QUICK.model_copy(update={"concurrency": 1}))


def test_a_nonce_a_timestamp_and_a_later_plan_are_verified_and_reported(home, cli, provider, tmp_path):
    nonce = "--nonce", "5f" * 16, "--by", "The <Notary>"
    assert "keys pledge" in cli.refuses("keys", "rotate", *nonce)
    [pledge], [key] = cli.json("keys", "pledge"), cli.json("keys", "rotate", *nonce)
    assert (pledge["key"], pledge["commitment"] != key["commitment"]) == (key["id"], True)
    with authority(tmp_path / "ours") as clock, authority(tmp_path / "theirs") as stranger:
        assert [len(commitments.timestamp(home, clock.url)) for _ in range(2)] == [2, 0]
        with pytest.raises(DyemarkError, match="gave no timestamp"):
            commitments.timestamp(home, provider.url)
    add_thief(home, provider)
    pool = write_rows(tmp_path / "pool", [{"prompt": f"Question {n}?"} for n in range(30)])
    finding = probes.probe(home, "rival", QUICK.model_copy(update={"pool": str(pool)}))
    pool.unlink()
    bundle, files = hand_over(home, finding)
    result = verify(bundle, files, MODEL, clock.root)
    said = {one.name: one.detail for one in result.checks}
    assert {one.outcome for one in result.checks} == {"passed"}
    assert pledge["commitment"] in said["commitment"]
    assert "before the test" in said["timestamps"]
    assert "committed later than the key" in said["plan"]
    assert (
        "not signed by that authority"
        in failures(verify(bundle, files, authority=stranger.root))["timestamps"]
    )
    page = reports.page(home, finding.id)
    for words in "amended plan", "The &lt;Notary&gt;", "was disclosed", clock.url:
        assert words in page

    def unpledged(case):
        [pledged] = (one for one in case["keys"][0]["amendments"] if one["kind"] == "pledge")
        pledged["commitment"] = "0" * 64

    edit(forged := members(bundle), "case.json", unpledged)
    assert "its pledge" in failures(verify(save(tmp_path / "forged", forged, SECRET), files))["commitment"]


def test_an_audit_has_no_plan_and_needs_its_file(home, provider, tmp_path):
    answer = writer(provider, home.house_keys()[0], 0.4)
    asked = ({"model": "m", "max_tokens": 40, "messages": [{"content": str(n)}]} for n in range(12))
    rows = [
        {"prompt": "Go on.", "reply": answer(one)[1]["choices"][0]["message"]["content"]} for one in asked
    ]
    finding = texts.audit(home, path := write_rows(tmp_path / "rows", rows), "counts")
    path.rename(moved := tmp_path / "moved")
    assert "--transcript" in reports.write(home, finding.id).no_bundle
    with pytest.raises(InputError, match="not the transcript"):
        reports.write(home, finding.id, transcript=write_rows(path, rows[1:]))
    written = reports.write(home, finding.id, transcript=moved)
    assert "had no plan" in Path(written.report).read_text()
    result = verify(Path(written.bundle), [Path(commitments.disclose(home, finding.key).file)], MODEL)
    assert (result.verified, result.log10_p) == (True, finding.log10_p)
    assert [one.name for one in result.checks if one.outcome != "passed"] == ["timestamps", "plan"]
