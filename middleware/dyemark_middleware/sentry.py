"""Keeps marked requests away from an engine that would ignore their directive."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx
from litellm.llms.custom_httpx.http_handler import get_ssl_configuration

from dyemark import self_test
from dyemark.keyring import Keyring
from dyemark.marks import Shape
from dyemark_middleware import grants
from dyemark_middleware.deployments import Deployment
from dyemark_middleware.policy import Decision
from dyemark_middleware.recorder import Recorder

RETEST_SECONDS = 30.0
"""A pass this old is renewed beside the traffic. At twice the age, requests wait for the test."""
RETEST_FAULT_SECONDS = 2.0
TIMEOUT_SECONDS = 120

log = logging.getLogger(__name__)


@dataclass
class _State:
    fault: self_test.Fault | None = "no answer"
    tested_at: float = -math.inf
    test: asyncio.Task[None] | None = None


class Sentry:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._states: dict[tuple[str, object], defaultdict[tuple[Shape, ...], _State]] = defaultdict(
            lambda: defaultdict(_State)
        )

    async def fault(
        self, deployment: Deployment, call: Mapping[str, Any], keyring: Keyring, steering: tuple[Shape, ...]
    ) -> self_test.Fault | None:
        """Why this engine can't be trusted to mark, as far as is known now."""
        state = self._states[deployment.id, deployment.address][steering]
        age = time.monotonic() - state.tested_at
        if age > (RETEST_FAULT_SECONDS if state.fault else RETEST_SECONDS):
            if state.test is None or state.test.done():
                state.test = asyncio.create_task(
                    self._test(state, deployment, call["model"], keyring, steering)
                )
            if state.fault or age > 2 * RETEST_SECONDS:
                # No longer than the call itself would wait, so that a hung engine delays no fail-over.
                patience = call["timeout"] if isinstance(call.get("timeout"), int | float) else None
                try:
                    await asyncio.wait_for(asyncio.shield(state.test), patience)
                except TimeoutError:
                    return "no answer"
        return state.fault

    def doubt(self, deployment: Deployment) -> None:
        """An engine that was out of reach may come back as another."""
        for state in self._states[deployment.id, deployment.address].values():
            state.tested_at = -math.inf

    async def _test(
        self, state: _State, deployment: Deployment, model: str, keyring: Keyring, steering: tuple[Shape, ...]
    ) -> None:
        params = deployment.connection
        headers = {
            "authorization": f"Bearer {params['api_key'] or 'none'}",
            **(params.get("extra_headers") or {}),
        }
        verify = get_ssl_configuration(params.get("ssl_verify"))
        async with httpx.AsyncClient(headers=headers, verify=verify, timeout=TIMEOUT_SECONDS) as client:

            async def complete(sealed: str) -> str:
                body = {"model": deployment.served_name(model), **self_test.REQUEST}
                grants.give(grants.Grant(deployment, model, Decision.for_test(sealed)))
                response = await client.post(deployment.completions_url, json=body)
                return str(response.raise_for_status().json()["choices"][0]["text"])

            try:
                fault = await self_test.diagnose(keyring.secret, keyring.tokenizer, complete, steering)
            except (httpx.HTTPError, httpx.InvalidURL, LookupError, TypeError, ValueError) as error:
                log.warning(
                    "dyemark: %s did not answer its self-test (%s)", deployment.name, type(error).__name__
                )
                fault = "no answer"
        if fault and fault != state.fault:
            log.error("dyemark: %s is refused: %s", deployment.name, self_test.explain(fault))
        self._recorder.gauge("engine_marks", (deployment.name, deployment.id), fault is None)
        # No answer may be one request's fault, such as a wildcard's unknown model, so it is not kept.
        state.fault, state.tested_at = fault, -math.inf if fault == "no answer" else time.monotonic()
