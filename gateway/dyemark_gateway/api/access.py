"""Who may call the control API, and with how large a request."""

import secrets
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBasic, HTTPBasicCredentials, HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from dyemark.home import Home
from dyemark_gateway.actions import keys

MAX_BODY_BYTES = 4_000_000


def _home(request: Request) -> Home:
    home: Home = request.app.state.current()
    return home


def _caller(request: Request) -> str:
    return f"the API's caller at {request.client.host if request.client else 'no address'}"


Caller = Annotated[str, Depends(_caller)]
CurrentHome = Annotated[Home, Depends(_home)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
Basic = Annotated[HTTPBasicCredentials | None, Depends(HTTPBasic(auto_error=False))]


def _role(home: Home, offered: str, challenge: str) -> str:
    for role, token in keys.control_tokens(home).items():
        if secrets.compare_digest(offered.encode(), token.encode()):
            return role
    raise HTTPException(401, "send a token from `dyemark keys control`", {"WWW-Authenticate": challenge})


def reader(home: CurrentHome, bearer: Bearer) -> str:
    """The role of the caller's token."""
    return _role(home, bearer.credentials if bearer else "", "Bearer")


def browser(home: CurrentHome, bearer: Bearer, basic: Basic) -> str:
    """A person follows a link, and gives the token as a password.

    A browser sends that again unasked, so only pages take it.
    """
    return _role(
        home, bearer.credentials if bearer else basic.password if basic else "", 'Basic realm="dyemark"'
    )


def admin(role: Annotated[str, Depends(reader)]) -> None:
    if role != "admin":
        raise HTTPException(403, "this takes the admin token")


class Gate:
    """FastAPI reads a body before it checks a token, so the length must be stated, and small."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, answer = Headers(raw=scope.get("headers", [])), self._app
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            answer = JSONResponse({"detail": f"send a Content-Length of at most {MAX_BODY_BYTES:,}"}, 413)
        await answer(scope, receive, send)
