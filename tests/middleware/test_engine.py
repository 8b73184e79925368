import json
import time

import httpx
import pytest

from dyemark import directive
from dyemark.marks import Mark
from tests.support import MODEL, SECRET, at_once, green, make_key

STORY = [{"role": "user", "content": "Tell me a long story about the sea."}]


@pytest.fixture(scope="module")
def engine(stack):
    headers = {"authorization": f"Bearer {SECRET.api_key('engine')}"}
    with httpx.Client(base_url=stack.engine_url, headers=headers, timeout=120) as client:
        yield client


def chat(engine, **fields):
    body = {"model": MODEL, "messages": STORY, "max_tokens": 24, "temperature": 0, **fields}
    return engine.post("/chat/completions", json=body)


def text(response):
    return response.json()["choices"][0]["message"]["content"]


def under(*marks):
    return {"dyemark": directive.seal(SECRET, marks)}


def test_in_one_batch_each_reply_carries_its_own_key_and_an_unmarked_one_is_unchanged(engine, tokenizer):
    keys = [
        make_key(name, scheme, 0.25, tokenizer.fingerprint) for name in "ab" for scheme in ("unigram", "kgw")
    ]
    alone = text(chat(engine, vllm_xargs=under(), max_tokens=48))
    directives = [under(), *(under(Mark(key=key.spec, delta=8)) for key in keys)]
    unmarked, *marked = at_once(lambda one: text(chat(engine, vllm_xargs=one, max_tokens=48)), directives)
    assert unmarked == alone
    for own, reply in zip(keys, marked, strict=True):
        tokens = tokenizer.encode(reply)
        assert [key for key in keys if green(key, tokens[1:], tokens[:-1]).mean() > 0.75] == [own]


def test_a_request_without_a_directive_gets_the_house_mark(engine, stack):
    house = text(chat(engine, vllm_xargs=under(*stack.home.house_marks()), max_tokens=48))
    assert text(chat(engine, max_tokens=48)) == house != text(chat(engine, vllm_xargs=under(), max_tokens=48))


def test_a_short_request_does_not_wait_for_a_long_one(engine):
    body = {"messages": STORY, "max_tokens": 400, "temperature": 0, "stream": True}
    with engine.stream("POST", "/chat/completions", json=body) as long:
        lines = long.iter_lines()
        next(lines)
        start = time.time()
        assert chat(engine, max_tokens=2).json()["usage"]["completion_tokens"] == 2
        short = time.time() - start
        # Had the short one waited, the rest of the long one would be here already.
        assert sum(1 for _ in zip(range(160), lines, strict=False)) == 160
        assert time.time() - start > 2 * short


def test_a_stream_equals_the_whole_reply_and_both_end_before_a_stop_string(engine):
    whole = text(chat(engine))
    stop = whole[30:41]
    assert text(chat(engine, stop=stop)) == whole[: whole.index(stop)]
    lines = chat(engine, stop=[stop], stream=True, stream_options={"include_usage": True}).text.split("\n\n")
    *chunks, usage = (json.loads(line.removeprefix("data: ")) for line in lines[:-2])
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == whole[: whole.index(stop)]
    assert (chunks[-1]["choices"][0]["finish_reason"], lines[-2]) == ("stop", "data: [DONE]")
    assert 0 < usage["usage"]["completion_tokens"] < 24


def test_a_seed_repeats_a_completion_whose_choices_differ(engine):
    body = {"prompt": ["Once upon a time", "In the year"], "n": 2, "seed": -7, "max_tokens": 12}
    first, second = (
        [c["text"] for c in engine.post("/completions", json=body).json()["choices"]] for _ in "ab"
    )
    assert first == second
    assert len(set(first)) == 4


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"model": "other"}, 404, "no such model"),
        ({"messages": []}, 400, "messages"),
        ({"temperature": -1}, 400, "temperature"),
        ({"tools": [{"type": "function"}]}, 400, "tools"),
        ({"prompt_logprobs": 21}, 400, "prompt_logprobs"),
        ({"messages": [{"role": "user", "content": "a " * 3000}]}, 400, "send 1 to 2047"),
        ({"messages": [{"role": "user", "content": "a" * 3_000_000}]}, 413, "shorten it"),
        ({"vllm_xargs": {"dyemark": {"tag": "nested"}}}, 400, "vllm_xargs"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(engine, fields, status, message):
    response = chat(engine, **fields)
    assert response.status_code == status
    assert message in response.json()["error"]["message"]


@pytest.mark.parametrize("prompt", ["", [], [-1], [10**9], [[]]])
def test_a_prompt_that_the_model_cannot_read_is_refused(engine, prompt):
    assert engine.post("/completions", json={"prompt": prompt}).status_code == 400


def test_a_marking_engine_serves_nobody_but_its_gateway(stack):
    assert httpx.post(f"{stack.engine_url}/completions", json={"prompt": "a"}).status_code == 401
