"""Each provider's habits, against mocks of its wire format."""

import itertools
import os
import threading
import time
from datetime import timedelta
from email.utils import format_datetime
from unittest.mock import Mock

import pytest
import stamina

from dyemark.findings import now
from dyemark.suspects import Probing, Suspect
from dyemark_detectors import client
from dyemark_detectors.client import Client
from dyemark_detectors.wire import Fence
from tests.rigs.third_party import third_party
from tests.support import eventually

PROBING = Probing(reply_tokens=30)
KEY = "the-suspects-own-key"


@pytest.fixture(autouse=True)
def no_back_off():
    with stamina.set_testing(True, attempts=client.ATTEMPTS):
        yield


@pytest.fixture
def ask(provider):
    def ask(*answers, logprobs=False, **fields):
        """The last answer is repeated."""
        coming = itertools.chain(answers, itertools.repeat(answers[-1]))
        provider.answer = lambda _: next(coming)
        suspect = Suspect(**{"name": "s", "model": "m", "url": provider.url} | fields)
        return Client(suspect, KEY).ask("Hi", PROBING, logprobs).result()

    return ask


def claude(*blocks, stop="end_turn"):
    usage = {"input_tokens": 3, "output_tokens": 5}
    fields = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-9"}
    return 200, fields | {"content": list(blocks), "stop_reason": stop, "usage": usage}


def gemini(**fields):
    return 200, {
        "modelVersion": "gemini-9",
        "usageMetadata": {"promptTokenCount": 3, "totalTokenCount": 3},
    } | fields


def error(status, message="no", **fields):
    return status, {"error": {"message": message, **fields}}


def test_an_openai_reasoning_model_is_asked_again_without_what_it_rejects(provider, ask):
    reply = ask(
        error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        error(400, "Unsupported value: 'temperature' does not support 0 with this model."),
        provider.completion("", "length"),
        provider="openai",
        reasoning_tokens=100,
    )
    assert provider.requests[-1][1].keys() == {"model", "messages", "max_completion_tokens"}
    assert provider.requests[-1][1]["max_completion_tokens"] == 130
    assert (reply.outcome, reply.completion_tokens) == ("empty", 11)
    assert "reasoning_tokens" in reply.fault


def test_anthropic_gets_no_prefill_and_is_asked_again_when_overloaded(provider, ask):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "x"}
    reply = ask(
        error(529, type="overloaded_error"),
        claude(thought, {"type": "text", "text": "Hello."}),
        provider="anthropic",
    )
    assert (reply.text, reply.served_model, reply.completion_tokens) == ("Hello.", "claude-9", 5)
    assert [message["role"] for message in provider.requests[-1][1]["messages"]] == ["user"]
    assert provider.requests[-1][0]["x-api-key"] == KEY
    assert (
        ask(claude({"type": "text", "text": "Well"}, stop="refusal"), provider="anthropic").outcome
        == "refused"
    )


def test_geminis_recitation_and_missing_candidates_are_missing_data(ask):
    said = {"content": {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "It was"}]}}
    reply = ask(gemini(candidates=[said | {"finishReason": "STOP"}]), provider="gemini")
    assert (reply.outcome, reply.text, reply.served_model) == ("answered", "It was", "gemini-9")
    assert (
        ask(gemini(candidates=[said | {"finishReason": "RECITATION"}]), provider="gemini").outcome
        == "refused"
    )
    assert ask(gemini(promptFeedback={"blockReason": "OTHER"}), provider="gemini").outcome == "refused"
    assert ask(gemini(), provider="gemini").outcome in ("empty", "failed")


def test_azures_filter_is_a_refusal_as_an_error_and_as_a_finish(provider, ask, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", "hunter2")
    assert ask(error(400, code="content_filter"), provider="azure").outcome == "refused"
    assert ask(provider.completion("It was", "content_filter"), provider="azure").outcome == "refused"
    assert len(provider.requests) == 2
    assert "/openai/deployments/m/chat/completions?api-version=" in provider.paths[0]
    assert provider.requests[0][0]["api-key"] == KEY
    assert "hunter2" not in str(provider.requests[0][0])


def test_openrouters_errors_inside_a_200_are_errors(provider, ask):
    assert (
        ask((200, error(0, code=502)[1]), provider.completion("Fine."), provider="openrouter").text == "Fine."
    )
    partial = provider.completion("It was")[1]
    partial["choices"][0]["error"] = {"code": 402, "message": "pay"}
    reply = ask((200, partial), provider="openrouter")
    assert (reply.outcome, reply.status, reply.text) == ("failed", 402, "")


def test_deepseeks_reasoning_and_keep_alive_lines_are_not_text(provider, ask):
    body = (
        b'{"model": "r1", "choices": [{"message": {"content": "Four.", "reasoning_content": "Two and two"}}]}'
    )
    reply = ask((200, iter([b"\n", b"\n", body])), provider="deepseek")
    assert (reply.text, reply.served_model) == ("Four.", "r1")
    assert reply.completion_tokens > 0
    assert ask(provider.completion("<think>Two and two</think>\nFour.")).text == "Four."
    assert ask(provider.completion("<think>Two and", "length")).outcome == "empty"


@pytest.mark.parametrize("form", ["seconds", "date", "milliseconds", "body"])
def test_the_delay_that_is_asked_for_is_kept(provider, ask, form):
    headers = {
        "seconds": {"retry-after": "1"},
        "date": {"retry-after": format_datetime(now() + timedelta(seconds=3), usegmt=True)},
        "milliseconds": {"retry-after-ms": "1000"},
    }.get(form, {})
    details = [{"retryDelay": "1s"}] * (form == "body")
    reply = ask((*error(429, details=details), headers), provider.completion("Fine."))
    assert reply.text == "Fine."
    assert reply.answered_at - reply.asked_at >= timedelta(seconds=1)


def test_an_hours_delay_is_not_waited_for_and_a_passing_fault_is_tried_a_few_times(provider, ask):
    assert (ask((*error(429), {"retry-after": "3600"})).status, len(provider.requests)) == (429, 1)
    assert (ask(error(503)).status, len(provider.requests)) == (503, 1 + client.ATTEMPTS)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"style": "completion"},
        *({"provider": p} for p in ("anthropic", "azure", "deepseek", "gemini", "openai", "openrouter")),
    ],
)
def test_no_redirect_is_followed_and_no_reply_is_endless(provider, ask, fields):
    with third_party() as elsewhere:
        assert "no redirect" in ask((307, "", {"location": elsewhere.url}), **fields).fault
        assert elsewhere.requests == []
    reply = ask((200, itertools.repeat(b" " * 65536)), **fields)
    assert ("limit of 1 MB" in reply.fault, reply.completion_tokens, len(provider.requests)) == (True, 30, 2)


def test_a_reply_that_trickles_for_ever_times_out(ask):
    reply = ask((200, (time.sleep(0.05) or b"\n" for _ in itertools.count())), timeout_seconds=0.5)
    assert (reply.outcome, "did not answer in 0.5 s" in reply.fault) == ("failed", True)


@pytest.mark.parametrize("route", [{}, {"provider": "openai"}])
def test_a_suspect_that_hangs_or_makes_us_wait_holds_up_no_other(ask, route):
    released = threading.Event()
    answers = {
        "hangs": lambda: released.wait(60) and (500, {}),
        "delays": lambda: (429, {}, {"retry-after": "600"}),
    }
    with third_party() as other:
        other.answer = lambda body: answers[body["model"]]()
        stuck = [
            Client(Suspect(name=name, model=name, url=other.url, **route)).ask("Hi", PROBING)
            for name in answers
        ]
        assert eventually(lambda: len(other.requests) == 2)
        assert ask(other.completion("Yes.")).text == "Yes."
        assert all(one.cancel() for one in stuck)
        assert ask(other.completion("Still.")).text == "Still."
        released.set()


def test_logprobs_are_read_in_both_styles_and_dropped_where_they_are_rejected(provider, ask):
    chat = provider.completion("big")[1]
    tops = [
        {"token": token, "logprob": value, "bytes": None} for token, value in (("big", -0.5), ("large", -2))
    ]
    chat["choices"][0]["logprobs"] = {"content": [tops[0] | {"top_logprobs": tops}]}
    assert ask((200, chat), logprobs=True).alternatives == {"big": -0.5, "large": -2}
    logprobs = {
        "tokens": [" big"],
        "token_logprobs": [-0.5],
        "text_offset": [0],
        "top_logprobs": [{" big": -0.5}],
    }
    plain = chat | {
        "choices": [{"index": 0, "text": " big", "finish_reason": "length", "logprobs": logprobs}]
    }
    reply = ask((200, plain), logprobs=True, style="completion")
    assert (reply.text, reply.alternatives) == (" big", {" big": -0.5})
    assert (provider.paths[-1], provider.requests[-1][1]["prompt"]) == ("/v1/completions", "Hi")
    assert (
        ask(error(400, "logprobs is not supported"), provider.completion("big"), logprobs=True).text == "big"
    )


def test_calls_keep_to_the_rate_limit(provider):
    limited = Client(Suspect(name="s", model="m", url=provider.url, calls_per_minute=300))
    start = time.monotonic()
    assert {call.result().outcome for call in [limited.ask("Hi", PROBING) for _ in range(6)]} == {"answered"}
    assert time.monotonic() - start >= 1


@pytest.mark.parametrize("name", ["openai", *client._BY_HTTPX])
def test_every_named_provider_goes_through_the_wire(name, monkeypatch):
    """The fence stops each call before its host is looked up. One that got past it could look up none."""
    monkeypatch.setattr("socket.getaddrinfo", Mock(side_effect=OSError))
    for variable in [one for one in os.environ if one.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    fenced = Client(Suspect(name="s", model=f"{name}/m"), KEY, Fence("nowhere.invalid", ()))
    assert "may go only to nowhere.invalid" in fenced.ask("Hi", PROBING).result().fault


@pytest.mark.parametrize(
    "address",
    [
        "10.1.2.3",
        "169.254.0.9",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "fd00::1",
    ],
)
def test_the_fence_knows_private_addresses(address):
    assert not Fence(None, ()).allows(address)
    assert Fence(None, ()).allows("8.8.8.8")


def test_a_call_that_is_dropped_after_it_arrived_is_charged_and_not_repeated(provider):
    provider.answer = Mock(side_effect=ConnectionResetError)
    reply = Client(Suspect(name="s", model="m", url=provider.url)).ask("Hi", PROBING).result()
    assert (reply.outcome, reply.completion_tokens, len(provider.requests)) == ("failed", 30, 1)
