"""What providers' answers mean (docs/watching.md lists their habits)."""

import json
import math
import re
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from dyemark.findings import now
from dyemark.transcripts import Outcome
from dyemark_detectors.wire import Call

_REFUSAL = re.compile(
    r"(?is)(((I['’]m |I am )?sorry|I apologi[sz]e|unfortunately)[,.]? (but )?)?"
    r"I( can['’]t| cannot| won['’]t|(['’]m| am) (unable|not able))\b.{0,200}"
)
"""A short reply that declines. A look made of these must not read as one that found nothing."""
_FILTERED = re.compile(
    r'"(finishReason|finish_reason|native_finish_reason|stop_reason)"\s*:\s*'
    r'"(RECITATION|SAFETY|BLOCKLIST|PROHIBITED_CONTENT|SPII|content_filter|refusal)"'
    r'|"blockReason"\s*:|"code"\s*:\s*"(content_filter|content_policy_violation)"|"refusal"\s*:\s*"[^"]'
)
_THOUGHT = re.compile(r"(?s)\A(\s*<think(ing)?>.*?(</think(ing)?>|\Z)|.*?</think>)\s*")
_FAULTS = {
    400: "it rejected our request (400); check the model's name and `probing`",
    401: "it rejected the API key (401); check the key",
    402: "it wants payment (402); check the account",
    403: "it forbade the call (403); check the key's rights",
    404: "it knows no such model or path (404); check the model's name and the URL",
    429: "it limited our rate (429); lower its concurrency or calls_per_minute",
}


def document(call: Call) -> dict[str, Any]:
    """The body, if it is a JSON object."""
    with suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(call.body), dict):
            return body
    return {}


def error_status(call: Call) -> int | None:
    """None if the call went well. OpenRouter puts errors inside a 200."""
    if call.status != 200:
        return call.status
    body = document(call)
    choices = body.get("choices")
    for holder in (body, *(choices[:1] if isinstance(choices, list) else ())):
        if isinstance(holder, dict) and (error := holder.get("error")):
            code = error.get("code") if isinstance(error, dict) else None
            return code if isinstance(code, int) and 400 <= code < 600 else 502
    return None


def filtered(call: Call) -> bool:
    """Inside a JSON string the quotes would be escaped, so a reply's own text can't match."""
    return bool(_FILTERED.search(call.body.decode(errors="replace")))


def explain(call: Call) -> str:
    if (status := error_status(call)) is not None:
        return _FAULTS.get(status, f"it answered with an error ({status}); try later")
    if call.status is None:
        return (
            "it hung up on us; try later"
            if call.reached
            else "it can't be reached; check its URL, and try later"
        )
    return "its reply is not what such an API sends; check its URL, provider and style"


def asked_delay(call: Call) -> float | None:
    """`Retry-After` in milliseconds, in seconds or as a date, or Gemini's `retryDelay`."""
    after, in_body = (
        call.headers.get("retry-after", ""),
        re.search(rb'"retryDelay"\s*:\s*"([\d.]+)s"', call.body),
    )
    readings = (
        lambda: float(call.headers.get("retry-after-ms", "")) / 1000,
        lambda: float(after),
        lambda: (parsedate_to_datetime(after) - now()).total_seconds(),
        lambda: float(in_body[1] if in_body else ""),
    )
    for read in readings:
        with suppress(ValueError, TypeError):
            if math.isfinite(seconds := read()):  # type: ignore[no-untyped-call]
                return float(max(0.0, seconds))
    return None


def rejected_option(call: Call, options: dict[str, Any]) -> str | None:
    """The option that an error names. Reasoning models take no `max_tokens`, `temperature` or logprobs."""
    body = call.body.decode(errors="replace")
    if error_status(call) not in (400, 403, 422):
        return None
    if "max_tokens" in options and "max_completion_tokens" in body:
        return "max_tokens"
    return next((name for name in ("logprobs", "temperature") if name in options and name in body), None)


def read(response: Any, call: Call, chat: bool) -> dict[str, Any]:
    """A `Reply`'s fields, from what LiteLLM made of a call that went well."""
    choice, body = response.choices[0] if response.choices else None, document(call)
    text = (choice and (choice.message.content if chat else choice.text)) or ""
    text = _THOUGHT.sub("", text).lstrip("\n") if chat else text
    outcome: Outcome = "answered" if text.strip() else "empty"
    if filtered(call) or (chat and _REFUSAL.fullmatch(text.strip())):
        outcome = "refused"
    thought = outcome == "empty" and choice and choice.finish_reason == "length"
    usage = getattr(response, "usage", None)
    return {
        "text": text,
        "outcome": outcome,
        "fault": "it spent its tokens on reasoning; give it reasoning_tokens" if thought else None,
        "provider_id": str(body.get("id") or body.get("responseId") or "")[:200],
        "served_model": str(body.get("model") or body.get("modelVersion") or response.model or "")[:200],
        "prompt_tokens": _count(usage and usage.prompt_tokens),
        "completion_tokens": _count(usage and usage.completion_tokens),
        "alternatives": _alternatives(choice, body),
    }


def _count(claimed: object) -> int:
    return min(claimed, 10**7) if isinstance(claimed, int) and claimed > 0 else 0


def _alternatives(choice: Any, body: dict[str, Any]) -> dict[str, float] | None:
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        if hasattr(choice, "message"):
            listed = [(one.token, one.logprob) for one in choice.logprobs.content[0].top_logprobs]
        else:
            listed = body["choices"][0]["logprobs"]["top_logprobs"][0].items()
        return {str(token): float(value) for token, value in listed if math.isfinite(value)} or None
    return None
