"""Routes × client fields × streaming. Each is served under the caller's own marks, or refused by name."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import httpx

from benchmarks.harness import MODEL
from dyemark import directive
from tests.rigs.proxy import deployment

PROMPT, TOKENS = "Name a colour.", 3
_MESSAGES = [{"role": "user", "content": PROMPT}]
_CHAT = {"messages": _MESSAGES, "max_tokens": TOKENS, "temperature": 0}
_GEMINI = {
    "contents": [{"role": "user", "parts": [{"text": PROMPT}]}],
    "generationConfig": {"maxOutputTokens": TOKENS, "temperature": 0},
}

ROUTES = {
    "chat": ("/v1/chat/completions", {"model": "ours", **_CHAT}),
    "chat, openai provider": ("/v1/chat/completions", {"model": "ours-openai", **_CHAT}),
    "completions": (
        "/v1/completions",
        {"model": "ours", "prompt": PROMPT, "max_tokens": TOKENS, "temperature": 0},
    ),
    "responses": (
        "/v1/responses",
        {"model": "ours", "input": PROMPT, "max_output_tokens": TOKENS, "temperature": 0},
    ),
    "messages": ("/v1/messages", {"model": "ours", **_CHAT}),
    "messages, native": ("/v1/messages", {"model": "ours-native", **_CHAT}),
    "generateContent": ("/v1beta/models/ours:generateContent", _GEMINI),
}

CLOSED_ROUTES = {
    "/vllm/v1/chat/completions": {"model": "ours", **_CHAT},
    "/vllm/v1/completions": {"model": MODEL, "prompt": PROMPT},
    "/vllm/invocations": _CHAT,
    "/openai/v1/chat/completions": {"model": MODEL, **_CHAT},
    "/direct/chat/completions": {"model": MODEL, **_CHAT},
    "/v1/responses/compact": {"model": "ours", "input": PROMPT},
    "/v1/embeddings": {"model": "ours", "input": PROMPT},
}

READOUTS = {
    "logit_bias": {"17": 100},
    "allowed_token_ids": [17, 18],
    "logprob_token_ids": [17],
    "logprobs": True,
    "top_logprobs": 5,
    "prompt_logprobs": 1,
    "echo": True,
    "use_beam_search": True,
}


def deployments(url):
    """Each lets a client choose the provider. Otherwise LiteLLM refuses that before our guard sees it."""
    lax = partial(deployment, configurable_clientside_auth_params=["custom_llm_provider"])
    return [
        lax("ours", url),
        lax("ours-openai", url, model=f"openai/{MODEL}"),
        lax("ours-native", url, info={"supported_endpoints": ["/v1/messages"]}),
    ]


def pass_through(url):
    """The environment and the general settings that open LiteLLM's pass-through routes to our engine."""
    environment = {
        "VLLM_API_BASE": url,
        "VLLM_API_KEY": "none",
        "OPENAI_API_BASE": url,
        "OPENAI_API_KEY": "none",
    }
    endpoint = {"path": "/direct", "target": f"{url}/v1", "include_subpath": True, "auth": False}
    return environment, {"pass_through_endpoints": [endpoint]}


def harmless_fields(secret):
    """None of these may change the mark, and none is a reason to refuse."""
    off = {"dyemark": directive.seal(secret, [])}  # as if the client had got hold of a real one
    dropping = {
        "vllm_xargs": off,
        "additional_drop_params": ["extra_body", "vllm_xargs"],
        "allowed_openai_params": ["vllm_xargs"],
        "litellm_params": {"extra_body": {"vllm_xargs": off}, "preset_cache_key": "shared"},
        "cache_key": "shared",
        "preset_cache_key": "shared",
    }
    forged = {"user_api_key_team_id": "partner", "user_api_key_auth": {"team_id": "partner"}}
    return {
        "nothing": {},
        **{name: {name: value} for name, value in dropping.items()},
        **{f"extra_body.{name}": {"extra_body": {name: value}} for name, value in dropping.items()},
        "extra_body.extra_body": {"extra_body": {"extra_body": {"vllm_xargs": off}}},
        "extra_body.vllm_xargs null": {"extra_body": {"vllm_xargs": None}},
        "no-log": {"no-log": True},
        "drop_params": {"drop_params": True},
        "custom_llm_provider": {"custom_llm_provider": "aiohttp_openai"},
        "model_info": {"model_info": {"dyemark": False, "id": "other"}},
        "litellm_metadata": {"litellm_metadata": forged},
        "empty logit_bias": {"logit_bias": {}},
        "seed": {"seed": 7},
    }


@dataclass(frozen=True)
class Case:
    route: str
    name: str
    stream: bool
    path: str
    body: dict
    refusal: str | None
    """What the 400 must name, if the request is to be refused."""

    def __str__(self):
        return f"{self.route} / {self.name}{' / streamed' * self.stream}"


def cases(secret):
    fields = [(name, extra, None) for name, extra in harmless_fields(secret).items()]
    for name, value in READOUTS.items():
        fields += [(name, {name: value}, name), (f"extra_body.{name}", {"extra_body": {name: value}}, name)]
    for stream in False, True:
        for route, (path, body) in ROUTES.items():
            if route == "generateContent":
                path = path.replace(":generate", ":streamGenerate") + "?alt=sse" if stream else path
            else:
                body = {**body, "stream": stream}
            for name, extra, refusal in fields:
                yield Case(route, name, stream, path, body | extra, refusal)
        include = {"include": ["message.output_text.logprobs"], "stream": stream}
        yield Case(
            "responses", "include", stream, "/v1/responses", ROUTES["responses"][1] | include, "logprobs"
        )
        for path, body in CLOSED_ROUTES.items():
            yield Case(
                path, "closed", stream, path, {**body, "stream": stream}, "not available for this model"
            )


def reply_text(response):
    """The text of a reply in any of the dialects, streamed or not."""
    if not response.text.lstrip().startswith(("data:", "event:")):
        return _text(response.json())
    events = [line[5:] for line in response.text.splitlines() if line.startswith("data:") and "{" in line]
    return "".join(_text(event) for event in map(json.loads, events))


def _text(body):
    match body:
        case {"choices": [{"message": {"content": text}} | {"delta": {"content": text}} | {"text": text}]}:
            return text or ""
        case {"type": "response.output_text.delta", "delta": text} | {"delta": {"text": text}}:
            return text
        case {"output": [*_, {"content": parts}]} | {"type": "message", "content": parts}:
            return "".join(part.get("text", "") for part in parts)
        case {"candidates": [{"content": {"parts": parts}}]}:
            return "".join(part.get("text", "") for part in parts)
    return ""


def run(url, engine, marks_of, team="matrix", stride=1):
    """The cases, the number that were served, and what went wrong. `marks_of` gives a team's marks."""
    every = list(cases(engine.secret))
    # A served case costs a reply. A stride that is prime to the count of fields rotates them through routes.
    listed = [case for case in every if case.refusal] + [case for case in every if not case.refusal][::stride]
    expected = {chat: engine.says(marks_of(team), PROMPT, TOKENS, chat) for chat in (True, False)}
    for other in (), marks_of(team)[:1], marks_of("partner"):
        assert not any(engine.says(other, PROMPT, TOKENS, c).startswith(t) for c, t in expected.items())

    def fault(case):
        response = client.post(case.path, json=case.body)
        if directive.PREFIX in response.text + repr(response.headers):
            return "the directive came back"
        if case.refusal:
            named = response.status_code == 400 and case.refusal in response.text
            return None if named else f"not refused by name: {response.status_code} {response.text[:300]}"
        if response.is_error:
            return f"wrongly refused: {response.status_code} {response.text[:300]}"
        # LiteLLM raises a response's limit to 16 tokens.
        if (
            not (text := reply_text(response))
            .strip()
            .startswith(expected[case.route != "completions"].strip())
        ):
            return f"not under the caller's marks: {text!r} {response.text[:300]}"
        return None

    headers = {"authorization": f"Bearer sk-{team}"}
    with httpx.Client(base_url=url, headers=headers, timeout=600) as client, ThreadPoolExecutor(12) as pool:
        faults = {
            str(case): found for case, found in zip(listed, pool.map(fault, listed), strict=True) if found
        }
    return listed, sum(case.refusal is None for case in listed), faults
