"""What a client may not do to a request for a protected model."""

from typing import Any

from dyemark.errors import InputError
from dyemark.marks import DIRECTIVE_FIELD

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

STRIPPED = ("additional_drop_params", "allowed_openai_params", "extra_body", "litellm_params", "vllm_xargs")
"""These could drop or replace the directive on its way through LiteLLM."""


def with_directive(request: dict[str, Any], directive: str) -> dict[str, Any]:
    """A copy of the request that carries the directive. LiteLLM reuses the original for a fallback."""
    body = request.get("extra_body") or {}
    if not isinstance(body, dict):
        raise InputError("extra_body: must be an object")
    for name in REFUSED:
        if any(fields.get(name) is not None and fields[name] is not False for fields in (request, body)):
            raise InputError(f"{name}: not available for this model; leave it out")
    request, body = ({k: v for k, v in fields.items() if k not in STRIPPED} for fields in (request, body))
    return request | {"extra_body": body | {"vllm_xargs": {DIRECTIVE_FIELD: directive}}}
