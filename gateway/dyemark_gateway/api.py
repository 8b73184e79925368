"""The control API. It listens on a port of its own, which customers never reach."""

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from sqlalchemy.exc import SQLAlchemyError

from dyemark.home import Home
from dyemark.store.keys import keys_version
from dyemark_gateway.actions import ledger
from dyemark_gateway.metrics import FindingsCollector
from dyemark_middleware.metrics import HookCollector


def create_app(home: Home) -> FastAPI:
    app = FastAPI(title="dyemark")
    registry = CollectorRegistry()
    registry.register(FindingsCollector(home.database))
    registry.register(HookCollector(ledger.open_spool(home)))

    @app.get("/healthz")
    def healthz() -> Response:
        """200 while the database answers, and 503 otherwise."""
        try:
            keys_version(home.database)
        except SQLAlchemyError:
            return JSONResponse({"status": "the database does not answer"}, 503)
        return JSONResponse({"status": "ok"})

    @app.get("/metrics")
    def metrics() -> Response:
        """Findings and marking, for Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app
