"""Asking a suspect, through LiteLLM."""

import asyncio
import os
import threading
import time
from concurrent.futures import Future
from functools import cache
from typing import Any

import httpx
import stamina

from dyemark.errors import InputError, first_line
from dyemark.findings import now
from dyemark.suspects import Prices, Probing, Suspect
from dyemark.transcripts import Reply
from dyemark_detectors import providers, wire
from dyemark_detectors.looks import estimate, most_tokens

# Otherwise importing LiteLLM reads a .env file, and downloads lists of prices and of headers.
os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")

import litellm
import openai
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

litellm.suppress_debug_info = True
stamina.instrumentation.set_on_retry_hooks([])

ATTEMPTS = 4
LONGEST_DELAY_SECONDS = 900
"""A suspect that asks us to wait longer than this is taken to be down for that long."""
ALTERNATIVES = 20

_CHARACTERS_A_TOKEN = 16
"""At most. A suspect that ignores `max_tokens` does not get to choose how much we score."""
_BY_SDK = ("openai", "azure", "text-completion-openai")
_BY_HTTPX = (
    "anthropic",
    "gemini",
    "deepseek",
    "openrouter",
    "fireworks_ai",
    "groq",
    "mistral",
    "together_ai",
    "xai",
)
"""LiteLLM takes a client of ours for these, and for hosted_vllm. Any other would get past `wire`."""
_QUOTED = ("raw", "text", "provider_id", "served_model")

_starting = threading.Lock()


@cache
def _network() -> tuple[asyncio.AbstractEventLoop, httpx.AsyncClient]:
    """One loop for all suspects, since LiteLLM keeps tasks in the first that it meets."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="suspects", daemon=True).start()
    return loop, httpx.AsyncClient(transport=wire.Wire(), timeout=None, trust_env=False)


def route(suspect: Suspect) -> tuple[str, str]:
    """LiteLLM's provider, and the model's name there."""
    if suspect.url:
        plain = "hosted_vllm" if suspect.style == "chat" else "text-completion-openai"
        return suspect.provider or plain, suspect.model
    provider, _, model = suspect.model.partition("/")
    if provider == "azure":
        raise InputError(f"{suspect.model}: an Azure deployment needs its address; give --url and --provider")
    if not model or provider not in ("openai", *_BY_HTTPX):
        raise InputError(
            f"{suspect.model} names no provider; give --url, or write provider/model with openai, "
            + ", ".join(_BY_HTTPX)
        )
    return provider, model


def prices(suspect: Suspect) -> Prices | None:
    """Its own, or else those of LiteLLM's list."""
    provider, model = route(suspect)
    listed = litellm.model_cost.get(f"{provider}/{model}") or litellm.model_cost.get(model) or {}
    if suspect.prices is None and (suspect.provider or not suspect.url) and "output_cost_per_token" in listed:
        return Prices(
            input=1e6 * listed.get("input_cost_per_token", 0), output=1e6 * listed["output_cost_per_token"]
        )
    if suspect.prices is None and suspect.monthly_money is not None:
        raise InputError(f"{suspect.name}: a cap on money needs its prices, which are not known; give them")
    return suspect.prices


class _Failed(Exception):
    def __init__(self, passing: bool) -> None:
        self.passing = passing


class Client:
    def __init__(self, suspect: Suspect, api_key: str | None = None, fence: wire.Fence | None = None) -> None:
        """With no `api_key`, a provider's usual variable is sent to that provider, and never to a URL."""
        self.suspect, self.prices, self._fence = suspect, prices(suspect), fence
        with _starting:
            self._loop, http = _network()
        provider, model = route(suspect)
        key = api_key or ("none" if suspect.url or fence else None)
        client: Any = AsyncHTTPHandler(client=http)
        if provider in _BY_SDK:
            key = key or os.environ.get("OPENAI_API_KEY", "none")
            common: dict[str, Any] = {"api_key": key, "http_client": http, "max_retries": 0}
            client = openai.AsyncOpenAI(base_url=suspect.url or "https://api.openai.com/v1", **common)
            if provider == "azure":
                version = litellm.AZURE_DEFAULT_API_VERSION
                client = openai.AsyncAzureOpenAI(
                    azure_endpoint=str(suspect.url), api_version=version, **common
                )
                client._azure_ad_token = None  # It is read from the environment, and would be sent instead.
        self._secret = api_key
        self._request: dict[str, Any] = {
            "model": f"{provider}/{model}",
            "api_base": suspect.url,
            "api_key": key,
            "client": client,
            "timeout": suspect.timeout_seconds + 5,
            "max_retries": 0,
            "drop_params": True,
        }
        self._rejected: set[str] = set()
        self._next_call = 0.0

    def ask(self, prompt: str, probing: Probing, logprobs: bool = False) -> Future[Reply]:
        """Whatever happens is a `Reply`."""
        return asyncio.run_coroutine_threadsafe(self._ask(prompt, probing, logprobs), self._loop)

    async def _ask(self, prompt: str, probing: Probing, logprobs: bool) -> Reply:
        asked_at, calls = now(), [wire.Call()]
        most = dict(
            zip(
                ("prompt_tokens", "completion_tokens"),
                most_tokens(self.suspect, prompt, probing),
                strict=True,
            )
        )
        try:
            response = await self._insist(prompt, probing, logprobs, calls)
            fields = providers.read(response, calls[-1], self.suspect.style == "chat")
            fields["prompt_tokens"] = fields["prompt_tokens"] or most["prompt_tokens"]
            fields["completion_tokens"] = fields["completion_tokens"] or estimate(fields["text"])
            fields["text"] = fields["text"][: _CHARACTERS_A_TOKEN * probing.reply_tokens]
            cause = ""
        except Exception as error:  # A suspect's odd body can raise anything inside LiteLLM.
            call, cause = calls[-1], first_line(error.__cause__ or error)
            if isinstance(error, TimeoutError):
                call.fault = f"it did not answer in {self.suspect.timeout_seconds:g} s; raise timeout_seconds"
            fields = {
                "outcome": "refused" if providers.filtered(call) else "failed",
                "status": providers.error_status(call),
            }
            if fields["outcome"] == "failed":
                fields["fault"] = call.fault or providers.explain(call)
            if call.reached and fields["status"] is None:
                fields |= most  # It may have been billed in full.
        call = calls[-1]
        fields["raw"] = call.body[: 4096 if call.fault else None].decode(errors="replace") or cause
        sent = (call.sent.get(name, "").removeprefix("Bearer ") for name in wire.SECRET_HEADERS)
        for secret in {self._secret, *(one for one in sent if len(one) > 8)} - {None}:
            fields = {n: v.replace(secret, "[API key]") if n in _QUOTED else v for n, v in fields.items()}
        return Reply(prompt=prompt, asked_at=asked_at, answered_at=now(), **fields)

    @stamina.retry(
        on=lambda error: isinstance(error, _Failed) and error.passing,
        attempts=ATTEMPTS,
        timeout=None,
        wait_initial=0.5,
    )
    async def _insist(self, prompt: str, probing: Probing, logprobs: bool, calls: list[wire.Call]) -> Any:
        while True:
            options = self._options(prompt, probing, logprobs)
            calls.append(call := wire.Call(self._fence, self._request["api_key"]))
            await self._take_turn(call)
            wire.current.set(call)
            send = litellm.acompletion if self.suspect.style == "chat" else litellm.atext_completion
            try:
                await call.turn.take()
                async with asyncio.timeout(self.suspect.timeout_seconds):
                    response = await send(**self._request, **options)
                if providers.error_status(call) is None:
                    return response
                raise ValueError("an error inside a 200")
            except TimeoutError:
                raise
            except Exception as error:
                if not (rejected := providers.rejected_option(call, options)):
                    raise _Failed(self._passing(call)) from error
                self._rejected.add(rejected)
            finally:
                call.turn.give_up()

    def _options(self, prompt: str, probing: Probing, logprobs: bool) -> dict[str, Any]:
        chat = self.suspect.style == "chat"
        options: dict[str, Any] = (
            {"messages": [{"role": "user", "content": prompt}]} if chat else {"prompt": prompt}
        )
        limit = "max_completion_tokens" if "max_tokens" in self._rejected else "max_tokens"
        options[limit] = most_tokens(self.suspect, prompt, probing)[1]
        if "temperature" not in self._rejected:
            options["temperature"] = probing.temperature
        if logprobs and "logprobs" not in self._rejected:
            options |= (
                {"logprobs": True, "top_logprobs": ALTERNATIVES} if chat else {"logprobs": ALTERNATIVES}
            )
        return options

    async def _take_turn(self, call: wire.Call) -> None:
        while (wait := self._next_call - time.monotonic()) > 0:
            if wait > LONGEST_DELAY_SECONDS:
                raise call.refuse(f"it asks us to wait for {wait / 60:.0f} minutes; try later")
            await asyncio.sleep(wait)
        if self.suspect.calls_per_minute:
            self._next_call = time.monotonic() + 60 / self.suspect.calls_per_minute

    def _passing(self, call: wire.Call) -> bool:
        """False if trying again is of no use, or may be paid for twice."""
        status = providers.error_status(call)
        passing = not call.reached or status in (408, 429) or (status or 0) >= 500
        if call.fault or not passing or providers.filtered(call):
            return False
        if (asked := providers.asked_delay(call)) is None:
            return True
        self._next_call = max(self._next_call, time.monotonic() + asked)  # for all our calls to this suspect
        return asked <= LONGEST_DELAY_SECONDS
