"""What a client may not do to a request whose reply is marked."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from dyemark.errors import InputError
from dyemark.marks import DIRECTIVE_FIELD
from dyemark_middleware.deployments import Deployment

CALL_TYPES = frozenset(
    {
        "acompletion",
        "agenerate_content",
        "agenerate_content_stream",
        "aanthropic_messages",
        "anthropic_messages",
        "aresponses",
        "atext_completion",
        "responses",
    }
)
"""LiteLLM's calls that can be marked. All others are refused, but for `IDLE_CALL_TYPES`."""
IDLE_CALL_TYPES = frozenset({"acancel_responses", "adelete_responses", "aget_responses", "alist_input_items"})

PATHS = ("/completions", "/responses", "/messages")
"""The engine's routes that take a directive."""
IDLE_PATHS = ("/tokenize", "/detokenize", "/count_tokens", "/input_tokens", "/cancel")
"""Those that don't run the model."""

REFUSED = (
    "allowed_token_ids",
    "echo",
    "logit_bias",
    "logprob_token_ids",
    "logprobs",
    "prompt_logprobs",
    "top_logprobs",
    "use_beam_search",
)
"""These read out the green list, return the unmarked distribution, or go around the mark."""
_LOGPROBS_INCLUDE = "message.output_text.logprobs"

_CACHE_KEYS = ("cache_key", "preset_cache_key")
_MORE_FIELDS = {"litellm_params", "fallbacks", "context_window_fallbacks", "content_policy_fallbacks"}
"""Each can hold a second set of a request's fields."""

_OPERATORS_OWN = {
    "api_type",
    "azure",
    "deployment_id",
    "litellm_credential_name",
    "litellm_params",
    "rust",
    "use_litellm_proxy",
    "vllm_xargs",
    *_CACHE_KEYS,
}
"""These choose another transport or cache entry, so only the deployment's own values count."""

Reason = Literal["field", "route", "engine", "fault", "doctor"]


class Refusal(InputError):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(f"dyemark: {message}")
        self.reason = reason


def refuse_route(name: object) -> Refusal:
    return Refusal(
        "route", f"{name}: not available for this model; use chat completions, responses or messages"
    )


def confine_cache(request: dict[str, Any]) -> None:
    """In place, before routing: keep a request for any model out of other tenants' cached replies."""
    places = [request, *_dicts([request[name] for name in request.keys() & _MORE_FIELDS])]
    streamed = any(place.get("stream") for place in places)
    for place in places:
        for name in _CACHE_KEYS:
            place.pop(name, None)
        if isinstance(metadata := place.get("metadata"), dict):
            metadata.pop("model_group", None)
            metadata.pop("caching_groups", None)
        # LiteLLM stores a stream that it did not first look up under the request as it was before our tag.
        controls = place["cache"] if isinstance(place.get("cache"), dict) else {}
        if streamed and (controls.get("no-cache") or place.get("caching", True) is not True):
            place["cache"] = controls | {"no-store": True}


def _dicts(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _dicts(item)


def check_fields(fields: Mapping[str, Any]) -> None:
    """An empty or false value asks for nothing, and SDKs send such values unasked."""
    named = [name for name in REFUSED if fields.get(name)]
    if isinstance(included := fields.get("include"), list) and _LOGPROBS_INCLUDE in included:
        named.append(f"include {_LOGPROBS_INCLUDE}")
    if named:
        raise Refusal("field", f"{named[0]}: not available for this model; leave it out")


def check_model(body: Mapping[str, Any], deployment: Deployment, routed: str) -> None:
    """Models can share an address, and a client could name a marked one in a request for another."""
    served = deployment.served_name(routed)
    names = routed, served, served.removeprefix("responses/"), served.removeprefix("chat_completions/")
    if body.get("model") not in names:
        raise Refusal("field", "extra_body.model: not available for this model; leave it out")


def check_call(call: Mapping[str, Any], call_type: str | None, deployment: Deployment) -> None:
    if call_type not in CALL_TYPES:
        raise refuse_route(call_type or "route")
    if not isinstance(body := call.get("extra_body") or {}, dict):
        raise Refusal("field", "extra_body: must be an object")
    check_fields(call)
    check_fields(body)
    for name in "api_base", "base_url":
        if call.get(name) not in (None, deployment.params.get(name), deployment.connection["api_base"]):
            raise Refusal("field", f"{name}: not available for this model; leave it out")


def tagged(call: Mapping[str, Any], deployment: Deployment, tag: str) -> dict[str, Any]:
    """A copy, since LiteLLM reuses the original for a fallback.

    The tag splits the response cache by marks. The wire replaces it with the directive; and because it is
    nested, vLLM would refuse a request that had missed the wire.
    """
    result = dict(call)
    for name in result.keys() & _OPERATORS_OWN:
        del result[name]
    result |= {name: deployment.params[name] for name in deployment.params.keys() & _OPERATORS_OWN}
    if call.get("custom_llm_provider"):
        result["custom_llm_provider"] = deployment.connection["custom_llm_provider"]
    body = {k: v for k, v in (call.get("extra_body") or {}).items() if k not in _OPERATORS_OWN}
    return result | {"extra_body": body | {"vllm_xargs": {DIRECTIVE_FIELD: {"tag": tag}}}}


def tagged_as_unmarked(call: Mapping[str, Any], tag: str) -> dict[str, Any] | None:
    """A copy with a cache of its own, and otherwise as the client sent it."""
    body = call.get("extra_body") or {}
    if not isinstance(body, dict) or not isinstance(others := body.get("vllm_xargs") or {}, dict):
        return None
    return {**call, "extra_body": body | {"vllm_xargs": others | {DIRECTIVE_FIELD: tag}}}


def final_body(body: dict[str, Any], deployment: Deployment) -> dict[str, Any]:
    """The request in the engine's own dialect, once LiteLLM has merged and translated all that it will."""
    check_fields(body)
    # To vLLM, `logprobs: 0` asks for those of the chosen tokens.
    kept = {name: value for name, value in body.items() if name not in REFUSED}
    return kept | {"vllm_xargs": (deployment.params.get("extra_body") or {}).get("vllm_xargs")}
