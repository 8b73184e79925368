"""The control API. It listens on a port of its own, which customers never reach."""

import re
from collections.abc import Callable
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from markdown_it import MarkdownIt
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from sqlalchemy.exc import SQLAlchemyError
from starlette.middleware.trustedhost import TrustedHostMiddleware

from dyemark.errors import DyemarkError, InputError, NotFound, TooOften, first_fault
from dyemark.home import Home
from dyemark.store.keys import keys_version
from dyemark_gateway.actions import ledger
from dyemark_gateway.api import routes
from dyemark_gateway.api.access import Gate, reader
from dyemark_gateway.metrics import FindingsCollector
from dyemark_middleware.metrics import HookCollector

_STATUSES = {NotFound: 404, TooOften: 429, InputError: 400}


def create_app(current: Callable[[], Home], loopback: bool = True) -> FastAPI:
    """`current` gives the home under its latest settings. Beyond loopback, metrics take a token too."""
    app, home = FastAPI(title="dyemark", version="1", redoc_url=None), current()
    app.state.current = current
    app.add_middleware(Gate)
    if loopback:  # A web page could otherwise read the metrics, under a name that it points here.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1"])
    registry = CollectorRegistry()
    registry.register(FindingsCollector(home.database))
    registry.register(HookCollector(ledger.open_spool(home)))

    @app.get("/healthz")
    def healthz() -> Response:
        """200 while the database answers, and 503 otherwise."""
        keys_version(home.database)
        return JSONResponse({"status": "ok"})

    @app.get("/metrics", dependencies=[] if loopback else [Depends(reader)])
    def metrics() -> Response:
        """Findings and marking, for Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/runbooks", response_class=HTMLResponse)
    def runbooks() -> str:
        """What to do about each alert. The alerts link here."""
        page = MarkdownIt().render(Path(__file__).with_name("runbooks.md").read_text("utf-8"))
        anchored = re.sub(r"<h2>(\w+)", lambda title: f'<h2 id="{title[1].lower()}">{title[1]}', page)
        return f'<!doctype html><title>dyemark runbooks</title><body style="max-width: 45em">{anchored}'

    app.include_router(routes.reading)
    app.include_router(routes.pages)
    app.include_router(routes.changing)
    for kind in DyemarkError, RequestValidationError, SQLAlchemyError:
        app.add_exception_handler(kind, _explain)
    return app


def _explain(_: Request, error: Exception) -> Response:
    """Never with the value at fault, which may be a key that was pasted by mistake."""
    if isinstance(error, RequestValidationError):
        return JSONResponse({"detail": first_fault(error).removeprefix("body.")}, 422)
    if isinstance(error, SQLAlchemyError):
        return JSONResponse({"detail": "the database does not answer"}, 503)
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 502)
    return JSONResponse({"detail": str(error)}, status)
