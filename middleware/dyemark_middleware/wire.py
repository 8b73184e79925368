"""Where the directive joins a request: in the HTTP client, after LiteLLM has built the body.

Nothing that a client sends can drop it there, and LiteLLM's logs, caches and fallbacks never hold it. It is
also the one place that LiteLLM's pass-through routes can't avoid.
"""

import json
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

import httpx
import httpx2

from dyemark import directive
from dyemark.marks import DIRECTIVE_FIELD
from dyemark_middleware import grants, guard
from dyemark_middleware.deployments import Address, Deployments
from dyemark_middleware.grants import Grant
from dyemark_middleware.policy import Decision
from dyemark_middleware.recorder import Recorder


class Wire:
    def __init__(self, deployments: Deployments, enforcing: Callable[[], bool], recorder: Recorder) -> None:
        self._deployments, self._enforcing, self._recorder = deployments, enforcing, recorder

    def install(self) -> None:
        # LiteLLM calls through httpx, and OpenAI's SDK through httpx2.
        for library in httpx, httpx2:
            self._wrap(library)

    def _wrap(self, library: Any) -> None:
        send = library.AsyncClient.send

        @wraps(send)
        async def sending(client: Any, request: Any, **options: Any) -> Any:
            held = grants.held()
            try:
                stamped = self._stamp(library, request, held)
            except guard.Refusal as refusal:
                self._recorder.count("refused", held.deployment.name if held else "", refusal.reason)
                error = {"message": str(refusal), "type": "invalid_request_error", "code": 400}
                return library.Response(400, json={"error": error}, request=request)
            if stamped is None or held is None:
                return await send(client, request, **options)
            response = await send(client, stamped, **options)
            response.request = request
            if not response.is_error:
                held.answered = True
                return response
            # An engine's error may quote the request.
            await response.aread()
            headers = [pair for pair in response.headers.multi_items() if pair[0] not in _ABOUT_THE_BYTES]
            text = directive.redact(response.text)
            return library.Response(response.status_code, headers=headers, text=text, request=request)

        library.AsyncClient.send = sending

    def _stamp(self, library: Any, request: Any, held: Grant | None) -> Any:
        """The request with its directive, or None if it is to go as it is."""
        address = Address.of(request.url)
        if request.method != "POST" or address.path.endswith(guard.IDLE_PATHS):
            return None
        if held and held.decision and not held.answered and held.deployment.address.covers(address):
            return self._with_directive(library, request, held, held.decision)
        if self._enforcing() and self._deployments.protects(address):
            if not held or held.decision:
                raise guard.refuse_route(f"a direct call to {address.path}")
            body = _json(library, request)
            if body is not None and ("model" in body or address.path.endswith(guard.PATHS)):
                guard.check_model(body, held.deployment, held.model)
        return None

    def _with_directive(self, library: Any, request: Any, held: Grant, decision: Decision) -> Any:
        start, marked = time.perf_counter(), decision.outcome == "marked"
        if not request.url.path.endswith(guard.PATHS) or (body := _json(library, request)) is None:
            if marked:
                raise guard.refuse_route(request.url.path)
            return None
        if self._enforcing():
            guard.check_model(body, held.deployment, held.model)
        body = guard.final_body(body, held.deployment) if marked else body
        others = body["vllm_xargs"] if isinstance(body.get("vllm_xargs"), dict) else {}
        body["vllm_xargs"] = others | {DIRECTIVE_FIELD: decision.directive}
        content = json.dumps(body).encode()
        # Given a stream, a request takes the headers as they are.
        stamped = library.Request(
            "POST",
            request.url,
            headers=request.headers,
            stream=library.ByteStream(content),
            extensions=request.extensions,
        )
        stamped.headers["content-length"] = str(len(content))
        stamped.read()
        self._recorder.time("wire", time.perf_counter() - start)
        return stamped


_ABOUT_THE_BYTES = ("content-encoding", "content-length", "transfer-encoding")


def _json(library: Any, request: Any) -> dict[str, Any] | None:
    try:
        body = json.loads(request.content)
    except ValueError, library.RequestNotRead:
        return None
    return body if isinstance(body, dict) else None
