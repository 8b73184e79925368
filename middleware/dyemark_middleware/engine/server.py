"""The engine's HTTP routes."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

from fastapi import FastAPI, HTTPException
from fastapi import Request as Connection
from fastapi.responses import JSONResponse, Response, StreamingResponse
from jinja2 import TemplateError
from pydantic import ValidationError

from dyemark.errors import DyemarkError, InputError, first_fault
from dyemark.keys import Secret
from dyemark.models.causal import CausalModel
from dyemark_middleware.directives import Directives
from dyemark_middleware.engine.choices import Choices
from dyemark_middleware.engine.protocol import ChatRequest, CompletionRequest, Request
from dyemark_middleware.engine.worker import Job, Worker

MAX_BODY_BYTES = 2_000_000

Json = dict[str, Any]


def create_app(source: str, name: str, secret: Secret | None) -> FastAPI:
    """Only with a secret does the engine mark, and ask for an API key, which is derived from it."""
    engine = _Engine(CausalModel(source), name, secret)
    app = FastAPI(openapi_url=None)
    app.get("/health")(lambda: {"status": "ok"})
    app.get("/v1/models")(lambda: {"object": "list", "data": [{"id": name, "object": "model"}]})
    app.post("/v1/chat/completions")(engine.chat)
    app.post("/v1/completions")(engine.complete)
    for kind in (DyemarkError, HTTPException, TemplateError, ValidationError):
        app.add_exception_handler(kind, _error)
    return app


def _error(_: object, error: Exception) -> Response:
    status, message = (500 if type(error) is DyemarkError else 400), str(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, ValidationError):
        message = first_fault(error)
    kind = "invalid_request_error" if status < 500 else "server_error"
    return JSONResponse({"error": {"message": message, "type": kind, "code": status}}, status)


class _Engine:
    def __init__(self, model: CausalModel, name: str, secret: Secret | None) -> None:
        self._model = model
        self._name = name
        self._directives = secret and Directives(
            secret, model.tokenizer.fingerprint, lambda: model.residual.sites
        )
        self._authorization = secret and f"Bearer {secret.api_key('engine')}".encode()
        self._worker = Worker(model, self._directives.steered if self._directives else ())

    async def chat(self, connection: Connection) -> Response:
        request = ChatRequest.model_validate_json(await self._body(connection))
        messages = [{"role": message.role, "content": message.text} for message in request.messages]
        return await self._answer(connection, request, [self._model.tokenizer.encode_chat(messages)])

    async def complete(self, connection: Connection) -> Response:
        request = CompletionRequest.model_validate_json(await self._body(connection))
        given: Any = request.prompt
        prompts = [given] if isinstance(given, str) or not given or isinstance(given[0], int) else given
        encode = partial(self._model.tokenizer.full.encode, verbose=False)
        return await self._answer(
            connection, request, [encode(p) if isinstance(p, str) else p for p in prompts]
        )

    async def _body(self, connection: Connection) -> bytes:
        offered = connection.headers.get("authorization", "").encode()
        if self._authorization and not secrets.compare_digest(offered, self._authorization):
            raise HTTPException(401, "wrong API key; send requests through the gateway")
        body = b""
        async for chunk in connection.stream():
            if len(body := body + chunk) > MAX_BODY_BYTES:
                raise HTTPException(413, f"the request exceeds {MAX_BODY_BYTES:,} bytes; shorten it")
        return body

    async def _answer(self, connection: Connection, request: Request, prompts: list[list[int]]) -> Response:
        if request.model not in (None, self._name):
            raise HTTPException(404, f"no such model; this engine serves {self._name}")
        layers = self._directives.layers(request.vllm_xargs) if self._directives else ()
        choices = Choices(self._model, request, prompts, layers)
        chat = isinstance(request, ChatRequest)
        head = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": "chat.completion" + ".chunk" * request.stream if chat else "text_completion",
            "created": int(time.time()),
            "model": self._name,
        }
        if request.stream:
            return StreamingResponse(self._stream(request, choices, head), media_type="text/event-stream")
        texts, finishes = [""] * len(choices.jobs), {}
        async with aclosing(choices.pieces(self._worker)) as pieces:
            async for index, text, finishes[index] in pieces:
                texts[index] += text
                if await connection.is_disconnected():
                    raise InputError("the client has gone")
        listed = [_choice(request, index, text, finishes[index]) for index, text in enumerate(texts)]
        if request.prompt_logprobs is not None:
            for number in range(len(prompts)):
                job = choices.jobs[number * request.n]
                work = self._worker.call(partial(self._prompt_logprobs, job, request.prompt_logprobs))
                table = await asyncio.wrap_future(work)
                for holder in [head] if chat else listed[number * request.n : (number + 1) * request.n]:
                    holder["prompt_logprobs"] = table
        return JSONResponse({**head, "choices": listed, "usage": choices.usage})

    async def _stream(self, request: Request, choices: Choices, head: Json) -> AsyncIterator[str]:
        def event(**fields: Any) -> str:
            return f"data: {json.dumps(head | fields)}\n\n"

        async with aclosing(choices.pieces(self._worker)) as pieces:
            async for piece in pieces:
                yield event(choices=[_choice(request, *piece)])
        if request.stream_options.include_usage:
            yield event(choices=[], usage=choices.usage)
        yield "data: [DONE]\n\n"

    def _prompt_logprobs(self, job: Job, count: int) -> list[Json | None]:
        """As in vLLM: for each token after the first, the likeliest `count`, and the token itself."""
        with self._model.steered(job.vectors):
            logprobs = self._model.logprobs(prompt := job.prompt)
        table: list[Json | None] = [None]
        for token, row, top in zip(prompt[1:], logprobs, logprobs.topk(count).indices.tolist(), strict=True):
            ranks = {candidate: rank for rank, candidate in enumerate(top, start=1)}
            if token not in ranks:
                ranks[token] = int((row >= row[token]).sum())
            values = zip(ranks.items(), row[list(ranks)].tolist(), strict=True)
            table.append({str(candidate): {"logprob": v, "rank": rank} for (candidate, rank), v in values})
        return table


def _choice(request: Request, index: int, text: str, finish: str | None) -> Json:
    if isinstance(request, ChatRequest):
        content: Json = {"delta" if request.stream else "message": {"role": "assistant", "content": text}}
    else:
        content = {"text": text}
    return {"index": index, **content, "logprobs": None, "finish_reason": finish}
