"""Asking a suspect, through LiteLLM."""

import json
import os
import re
from typing import Any

import stamina

from dyemark.errors import InputError, first_line
from dyemark.findings import now
from dyemark.settings import Probing, api_key_from
from dyemark.suspects import Suspect
from dyemark.transcripts import Outcome, Reply

# Otherwise importing LiteLLM reads a .env file and downloads a price list.
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")

import litellm
import openai

litellm.suppress_debug_info = True
stamina.instrumentation.set_on_retry_hooks([])

TIMEOUT_SECONDS = 300
ATTEMPTS = 3

_REFUSAL = re.compile(
    r"(?is)((I['’]m |I am )?sorry,? (but )?)?I( can['’]t| cannot| won['’]t|['’]m unable| am unable)\b.{0,200}"
)
"""A short reply that declines. A look made of these must not read as one that found nothing."""


def check_provider(suspect: Suspect) -> None:
    if suspect.url is None and suspect.model.partition("/")[0] not in litellm.provider_list:
        raise InputError(f"{suspect.model} names no provider; write it as provider/model, or give --url")


def _passing(error: BaseException) -> bool:
    status = getattr(error, "status_code", 500)
    return isinstance(error, openai.OpenAIError) and (status in (408, 429) or status >= 500)


class Client:
    def __init__(self, suspect: Suspect, probing: Probing, api_key: str | None = None) -> None:
        self._secret = api_key_from(suspect.api_key_env) if suspect.api_key_env else api_key
        # LiteLLM may look up a provider's usual variable for that provider, but never for somebody's URL.
        self._api_key = self._secret or (api_key_from(None) if suspect.url else None)
        self._request = {
            "model": f"hosted_vllm/{suspect.model}" if suspect.url else suspect.model,
            "api_base": suspect.url,
            "max_tokens": probing.reply_tokens,
            "temperature": probing.temperature,
            "timeout": TIMEOUT_SECONDS,
            "max_retries": 0,
            "drop_params": True,
        }

    async def ask(self, prompt: str) -> Reply:
        """Whatever happens is a `Reply`."""
        asked_at = now()
        call: dict[str, Any] = {}
        try:
            fields = self._read(await self._call(prompt, call))
            fields["raw"] = str(call.get("original_response") or fields["raw"])
        except Exception as error:  # A suspect's odd body can raise anything inside LiteLLM.
            refused = isinstance(error, litellm.ContentPolicyViolationError)
            fields = {
                "outcome": "refused" if refused else "failed",
                "status": getattr(error, "status_code", None),
                "raw": str(call.get("original_response") or error) or first_line(error),
            }
        # Without a key of ours, LiteLLM has looked up the provider's own.
        if secret := self._secret if self._api_key else call.get("api_key"):
            fields |= {n: fields[n].replace(secret, "[API key]") for n in ("raw", "text") if n in fields}
        return Reply(prompt=prompt, asked_at=asked_at, answered_at=now(), **fields)

    @stamina.retry(on=_passing, attempts=ATTEMPTS, timeout=None, wait_initial=0.5)
    async def _call(self, prompt: str, call: dict[str, Any]) -> Any:
        """LiteLLM hands the provider's own body only to a logger, which leaves it in `call`."""
        messages = [{"role": "user", "content": prompt}]
        return await litellm.acompletion(
            messages=messages, api_key=self._api_key, logger_fn=call.update, **self._request
        )

    @staticmethod
    def _read(response: Any) -> dict[str, Any]:
        choice = response.choices[0] if response.choices else None
        text = (choice and choice.message.content) or ""
        outcome: Outcome = "answered" if text.strip() else "empty"
        stated = choice and (
            getattr(choice.message, "refusal", None)
            or (getattr(choice.message, "provider_specific_fields", None) or {}).get("refusal")
        )
        if (
            stated
            or _REFUSAL.fullmatch(text.strip())
            or (choice and choice.finish_reason == "content_filter")
        ):
            outcome = "refused"
        usage = getattr(response, "usage", None)
        return {
            "text": text,
            "outcome": outcome,
            "raw": json.dumps(response.model_dump(warnings=False), default=str),
            "provider_id": str(response.id or ""),
            "served_model": str(response.model or ""),
            "prompt_tokens": usage and usage.prompt_tokens,
            "completion_tokens": usage and usage.completion_tokens,
        }
