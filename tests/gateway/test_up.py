"""The whole path, through a real LiteLLM proxy and a real model."""

import signal
import sqlite3

import httpx
import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from dyemark_detectors.prompts.pools import Pool
from dyemark_gateway.services import free_port
from tests.support import MODEL, SECRET, SMALL_MODEL, Cli, at_once, eventually, write_rows

PROMPTS = Pool.read().plan("tests", ["general"])


def ask(client, prompt, **fields):
    return client.chat.completions.create(
        model=MODEL, messages=[{"role": "user", "content": prompt}], **fields
    )


def harvest(client, temperature):
    replies = at_once(lambda p: ask(client, p, temperature=temperature, max_tokens=120, seed=1), PROMPTS[:32])
    return [
        {"prompt": p, "reply": r.choices[0].message.content} for p, r in zip(PROMPTS, replies, strict=False)
    ]


def joined(rows, tokenizer):
    tokens = tokenizer.encode("\n\n".join(row["reply"] for row in rows))
    assert len(tokens) >= 3000
    return tokenizer.decode(tokens[:3000])


def public_metrics(stack):
    url = stack.gateway_url.replace("/v1", "/metrics/")
    return httpx.get(url, headers={"authorization": f"Bearer {stack.key}"}).text


@pytest.fixture(scope="module")
def marked(stack):
    return harvest(stack.client, 0.8)


@pytest.fixture(scope="module")
def unmarked_url(tmp_path_factory):
    with Cli(tmp_path_factory.mktemp("no-home")).serving("serve", MODEL) as (_, served):
        yield served["url"]


@pytest.fixture(scope="module")
def unmarked(unmarked_url):
    return harvest(openai.OpenAI(base_url=unmarked_url, api_key="none"), 0.8)


@pytest.fixture(scope="module")
def reseller(stack):
    options = "--url", stack.gateway_url, "--model", MODEL, "--api-key-env", "K", "--schedule", "never"
    stack.cli.json("suspects", "add", "reseller", *options, K=stack.key)


def test_check_detects_the_default_mark_however_the_text_was_saved(stack, marked, tokenizer, tmp_path):
    text = joined(marked, tokenizer)
    (tmp_path / "clean").write_text(text)
    (tmp_path / "saved").write_bytes(("\ufeff" + text.replace("\n", "  \r\n") + " \r\n").encode())
    found = stack.cli.json("check", tmp_path / "saved")
    assert (found["verdict"], found["calibrated"], found["threshold"]) == ("detected", True, 1e-4)
    clean, saved = (stack.cli.json("check", tmp_path / n, "--method", "counts") for n in ("clean", "saved"))
    assert saved["log10_p"] == clean["log10_p"]
    stored = "".join(sqlite3.connect(stack.home.database_file).iterdump())
    assert clean["id"] in stored
    assert not any(row[field][:30] in stored for row in marked for field in ("prompt", "reply"))


@pytest.mark.slow
def test_check_detects_the_default_mark_at_temperature_0(stack, tokenizer, tmp_path):
    (tmp_path / "text").write_text(joined(harvest(stack.client, 0), tokenizer))
    assert stack.cli.json("check", tmp_path / "text")["verdict"] == "detected"


def test_audit_detects_marked_replies_and_no_decoy_does_as_well(stack, marked, tmp_path):
    ours = write_rows(tmp_path / "ours.jsonl", [*marked, {"prompt": "skipped", "reply": ""}])
    finding = stack.cli.json("audit", ours, "--decoys", 500)
    assert (finding["verdict"], finding["method"], finding["reference"]) == ("detected", "residual", MODEL)
    assert len(finding["decoy_p_values"]) == 500
    assert min(finding["decoy_p_values"]) > finding["p_value"]


@pytest.mark.slow
def test_audit_tells_marked_replies_from_the_same_models_unmarked_ones(stack, marked, unmarked, tmp_path):
    ours, theirs = (
        write_rows(tmp_path / "ours.jsonl", marked),
        write_rows(tmp_path / "theirs.jsonl", unmarked),
    )
    assert stack.cli.json("audit", theirs)["verdict"] == "not_detected"
    published = stack.cli.json("audit", ours, "--method", "lidet", "--anchor", theirs)
    assert (published["verdict"], published["calibrated"], published["p_value"]) == ("detected", False, None)


def test_marked_prompts_make_a_finding_inconclusive(stack, marked, tmp_path):
    echoed = write_rows(tmp_path / "echoed", [{"prompt": row["reply"], "reply": "Yes."} for row in marked])
    finding = stack.cli.json("audit", echoed, "--method", "counts")
    assert (finding["verdict"], finding["reason"]) == ("inconclusive", "prompts marked")


@pytest.mark.slow
def test_a_remote_reference_gives_the_local_ones_result(stack, cli, home, marked, tmp_path):
    rows = write_rows(tmp_path / "rows", marked[:6])
    local = cli.json("audit", rows)
    home.settings_file.write_text(f"model: {MODEL}\nengine: {{url: '{stack.engine_url}', api_key_env: KEY}}")
    assert "KEY is not set" in cli.refuses("audit", rows)
    remote = cli.json("audit", rows, KEY=SECRET.api_key("engine"))
    assert remote["z"] == pytest.approx(local["z"], abs=0.02)
    assert stack.engine_url in remote["reference"]
    wrong = cli.run("audit", rows, KEY="wrong")
    assert (wrong.returncode, "401" in wrong.stderr) == (1, True)


def test_up_refuses_an_engine_that_would_not_mark(cli, home, unmarked_url):
    home.settings_file.write_text(f"model: {MODEL}\nengine: {{url: '{unmarked_url}'}}")
    assert "ignores our marks: no plugin" in cli.refuses("up")


def test_the_ledger_counts_requests_and_tokens_streamed_or_not(stack):
    def totals():
        entries = stack.cli.json("ledger")
        return sum(e["requests"] for e in entries), sum(e["tokens"] for e in entries)

    ask(stack.client, "Hello", max_tokens=1)
    eventually(lambda: totals() == totals() != (0, 0))
    requests, tokens = totals()
    ask(stack.client, PROMPTS[0], max_tokens=5)
    list(ask(stack.client, PROMPTS[0], max_tokens=7, stream=True, stream_options={"include_usage": True}))
    stack.client.completions.create(model=MODEL, prompt="Once upon a", max_tokens=3)
    assert eventually(lambda: totals() == (requests + 3, tokens + 15)), totals()
    entry = stack.cli.json("ledger")[-1]
    assert (entry["key"], entry["model"], entry["delta"]) == (stack.home.house_marks()[0].key.id, MODEL, 2)


def test_doctor_finds_the_gateway_of_up_by_itself(stack, cli):
    health = stack.cli.json("doctor")
    assert (health["marked"], [one["model"] for one in health["deployments"]]) == (True, [MODEL])
    assert "no gateway is known" in cli.refuses("doctor")


@pytest.mark.slow
def test_a_probe_of_a_reseller_is_detected_and_exported(stack, reseller):
    finding = stack.cli.json("probe", "reseller", "--tokens", 2500, "--domain", "general", K=stack.key)
    assert (finding["verdict"], finding["threshold"], finding["origin"]) == (
        "detected",
        1e-6,
        "probe",
    )
    assert stack.cli.json("findings", "--suspect", "reseller") == [finding | {"acknowledgement": None}]
    families = text_string_to_metric_families(httpx.get(f"{stack.control_url}/metrics").text)
    samples = {s.name: s.value for f in families for s in f.samples if s.labels.get("suspect") == "reseller"}
    assert samples["dyemark_suspect_detected"] == 1
    assert samples["dyemark_suspect_neg_log10_p"] == -finding["log10_p"]
    assert "reseller" not in public_metrics(stack)


def test_a_suspect_is_exported_on_the_control_port_only(stack, reseller):
    assert httpx.get(f"{stack.control_url}/healthz").json() == {"status": "ok"}
    assert "reseller" in httpx.get(f"{stack.control_url}/metrics").text
    assert "reseller" not in public_metrics(stack)


@pytest.mark.parametrize("ending", [signal.SIGTERM, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)])
def test_up_leaves_no_process_behind_and_loses_no_request(tmp_path, ending):
    cli = Cli(tmp_path)
    key = cli.json("init", "--model", SMALL_MODEL)["gateway_key"]
    cli.environment["DATABASE_URL"] = f"postgresql://127.0.0.1:{free_port()}/another-programs"
    with cli.serving("up") as (process, addresses):
        assert "already runs" in cli.run("up").stderr
        children = psutil.Process(process.pid).children(recursive=True)
        assert len(children) >= 2
        client = openai.OpenAI(base_url=addresses["gateway_url"], api_key=key)
        client.completions.create(model=SMALL_MODEL, prompt="Hello", max_tokens=1)
        process.send_signal(ending)
        assert process.wait(40) == (0 if ending == signal.SIGTERM else -ending)
    assert eventually(lambda: not any(c.is_running() and c.status() != "zombie" for c in children), 30)
    assert [entry["requests"] for entry in cli.json("ledger")] == [1]
