"""The LiteLLM callback. Register it as `dyemark_middleware.hook.callback`."""

import logging
import secrets
import time
import traceback
from typing import Any

import litellm
from fastapi import HTTPException
from litellm.integrations.custom_logger import CustomLogger

from dyemark import directive, self_test
from dyemark.home import Home
from dyemark.store import connect
from dyemark_middleware import grants, guard, wire
from dyemark_middleware.chores import Chore
from dyemark_middleware.deployments import Deployment, Deployments
from dyemark_middleware.policy import Caller, Decision, steering
from dyemark_middleware.recorder import Recorder
from dyemark_middleware.reloader import POLL_SECONDS, Reloader
from dyemark_middleware.sentry import Sentry
from dyemark_middleware.spool import Spool

Call = dict[str, Any]

_COUNT_TOKENS = "dyemark_count_tokens"

log = logging.getLogger(__name__)


# LiteLLM runs a callback with this prefix even for a `no-log` request, whose tokens must be counted too.
class _PROXY_Dyemark(CustomLogger):
    def __init__(self, home: Home) -> None:
        super().__init__()
        self._secret, database = home.secret, connect(home.database_place)
        spool = Spool(home.spool_folder, home.settings.spool.max_rows)
        self._recorder = Recorder(spool, database)
        self._current = Reloader(home, database, spool, self._recorder)
        self._deployments = Deployments()
        self._sentry = Sentry(self._recorder)
        wire.Wire(self._deployments, lambda: self._current.decider.marks_anything, self._recorder).install()
        self._recorder.start()
        self._current.start()
        if where := home.settings.hook_metrics:
            from dyemark_middleware.metrics import MetricsServer

            Chore("serve the metrics", MetricsServer(spool, where).serve).every(POLL_SECONDS)

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: Call, call_type: Any
    ) -> None:
        """Runs once a request, before routing."""
        grants.begin(Caller.of(user_api_key_dict))
        if self._current.decider.marks_anything:
            guard.confine_cache(data)

    async def async_pre_call_deployment_hook(self, kwargs: Call, call_type: Any) -> Call | None:
        """Runs for each attempt, once the deployment is known; on a bridged route, twice."""
        deployment, earlier = None, grants.held()
        grants.give(None)
        try:
            start = time.perf_counter()
            _details(kwargs).pop(_COUNT_TOKENS, None)
            deployment, kind = self._deployments.find(kwargs), call_type and call_type.value
            if self_test.DOCTOR_FIELD in kwargs:
                return await self._admit_doctor(kwargs, deployment)
            if deployment is None or kind in guard.IDLE_CALL_TYPES:
                return None
            if not deployment.protected:
                _grant(kwargs, kind, deployment, None)
                return None
            return await self._admit(kwargs, kind, deployment, earlier, start)
        except guard.Refusal as refusal:
            failure = refusal
        except Exception as error:
            # The error's own message could quote the request.
            trace = "".join(traceback.format_tb(error.__traceback__))
            log.error("dyemark: the hook failed with %s\n%s", type(error).__name__, trace)
            if not self._current.decider.marks_anything:
                return None
            failure = guard.Refusal("fault", "the request could not be marked; see the gateway's log")
        self._recorder.count("refused", deployment.name if deployment else "", failure.reason)
        # A 400 ends the request. After a 503 the router tries other deployments, which pass here too.
        if failure.reason in ("engine", "fault"):
            raise litellm.ServiceUnavailableError(str(failure), llm_provider="", model="")
        raise HTTPException(400, str(failure))

    async def _admit(
        self, call: Call, kind: str | None, deployment: Deployment, earlier: grants.Grant | None, start: float
    ) -> Call | None:
        decider, result, reason = self._current.decider, None, ""
        decision = decider.decide(_identify(call), deployment.name)
        try:
            guard.check_call(call, kind, deployment)
        except guard.Refusal as refusal:
            if decision.outcome == "marked":
                raise
            reason = refusal.reason if decision.outcome == "shadow" else ""
        if decision.outcome == "marked":
            result = guard.tagged(call, deployment, decision.tag)
        elif kind in guard.CALL_TYPES:
            result = guard.tagged_as_unmarked(call, decision.tag)
        self._recorder.time("hook", time.perf_counter() - start)
        if decision.outcome == "marked" and (
            fault := await self._sentry.fault(deployment, call, decider.keyring, decision.steering)
        ):
            raise guard.Refusal("engine", self_test.explain(fault))
        # The request is counted now, since a disconnect fires no callback.
        if not (earlier and not earlier.answered and earlier.decision == decision):
            self._recorder.count(decision.outcome, deployment.name, reason)
            self._recorder.record(decision, requests=1, tokens=0)
        # A function, since other callbacks log what they find here.
        _details(call)[_COUNT_TOKENS] = lambda tokens: self._recorder.record(decision, 0, tokens)
        _grant(call, kind, deployment, decision)
        return result

    async def _admit_doctor(self, call: Call, deployment: Deployment | None) -> Call:
        """Test the engine afresh, then send the call on under a mark that shows in a few tokens."""
        decider, proof = self._current.decider, str(call[self_test.DOCTOR_FIELD]).encode(errors="replace")
        if not secrets.compare_digest(proof, self._secret.api_key("doctor").encode()):
            raise _diagnosis("another secret")
        if deployment is None or not deployment.protected:
            raise _diagnosis("unflagged")
        self._sentry.doubt(deployment)
        layers = list(decider.layers_for(deployment.name))
        if fault := await self._sentry.fault(deployment, call, decider.keyring, steering(layers)):
            raise _diagnosis(fault)
        if not layers:
            raise _diagnosis("not enforced")
        decision = Decision.for_test(
            directive.seal(self._secret, [self_test.doctors_mark(decider.keyring.tokenizer)])
        )
        _grant(call, "atext_completion", deployment, decision)
        call = {name: value for name, value in call.items() if name != self_test.DOCTOR_FIELD}
        return guard.tagged(call, deployment, decision.tag)

    async def async_post_call_failure_deployment_hook(
        self, request_data: Any, exception: Any, call_type: Any
    ) -> None:
        held = grants.held()
        if held and held.decision and getattr(exception, "status_code", 500) >= 500:
            self._sentry.doubt(held.deployment)

    async def async_log_success_event(
        self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any
    ) -> None:
        if callable(count := kwargs.pop(_COUNT_TOKENS, None)):
            count((kwargs.get("standard_logging_object") or {}).get("completion_tokens") or 0)


def _grant(call: Call, kind: str | None, deployment: Deployment, decision: Decision | None) -> None:
    # LiteLLM sends a streamed text completion only when it is read.
    deferred = kind == "atext_completion" and bool(call.get("stream"))
    grants.give(grants.Grant(deployment, call["model"], decision), deferred)


def _diagnosis(fault: self_test.Fault) -> guard.Refusal:
    return guard.Refusal("doctor", self_test.explain(fault))


def _details(call: Call) -> Call:
    """What LiteLLM hands to the success callback."""
    details: Call = call["litellm_logging_obj"].model_call_details
    return details


def _identify(call: Call) -> Caller:
    # One of the two is LiteLLM's, and the other the client's own, whose JSON can't hold such an object.
    for metadata in call.get("litellm_metadata"), call.get("metadata"):
        if isinstance(metadata, dict) and hasattr(auth := metadata.get("user_api_key_auth"), "team_id"):
            return Caller.of(auth)
    # A client's fallback entry can replace both.
    return grants.caller()


def __getattr__(name: str) -> _PROXY_Dyemark:
    """Made on first use, so that importing this module opens no home."""
    if name != "callback":
        raise AttributeError(name)
    return globals().setdefault(name, _PROXY_Dyemark(Home()))  # type: ignore[no-any-return]
