"""What the hook has decided about a request, carried in its context to the wire."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from dyemark_middleware.deployments import Deployment
from dyemark_middleware.policy import Caller, Decision


@dataclass(slots=True)
class Grant:
    """The hook's word on the call that is about to leave."""

    deployment: Deployment
    model: str
    decision: Decision | None = None
    """None for a deployment that is not protected."""
    answered: bool = False
    """A server may carry a context over to a connection's next request, so a grant serves once."""


@dataclass(slots=True)
class _Request:
    """Shared by all the tasks of one request."""

    caller: Caller = field(default_factory=Caller)
    deferred: Grant | None = None


class _State(NamedTuple):
    request: _Request
    grant: Grant | None


_state: ContextVar[_State | None] = ContextVar("dyemark", default=None)


def begin(caller: Caller) -> None:
    _state.set(_State(_Request(caller), None))


def caller() -> Caller:
    return state.request.caller if (state := _state.get()) else Caller()


def give(grant: Grant | None, deferred: bool = False) -> None:
    """For this task's next call. A `deferred` call leaves later, from the task that began the request."""
    request = state.request if (state := _state.get()) else _Request()
    if deferred:
        request.deferred = grant
    if grant or (state and state.grant):
        _state.set(_State(request, grant))


def held() -> Grant | None:
    return (state.grant or state.request.deferred) if (state := _state.get()) else None
