"""Our own model: behind an engine where one is named, and else from its local weights."""

import asyncio

from dyemark import directive, self_test
from dyemark.errors import InputError
from dyemark.home import Home
from dyemark.settings import Endpoint, api_key_from
from dyemark_detectors.engine_client import EngineClient
from dyemark_detectors.reference import LocalReference, Reference, RemoteReference


def connect(home: Home, engine: Endpoint) -> EngineClient:
    return EngineClient(engine.url, home.settings.model, api_key_from(engine.api_key_env))


def reference(home: Home, engine: Endpoint | None = None) -> Reference:
    if engine := engine or home.settings.engine:
        return RemoteReference(connect(home, engine), directive.seal(home.secret, []), home.tokenizer)
    return LocalReference(home.settings.model, home.tokenizer)


def require_marking(home: Home, engine: EngineClient) -> None:
    async def complete(sealed: str) -> str:
        return str(engine.complete(sealed, **self_test.REQUEST)["text"])

    if fault := asyncio.run(self_test.diagnose(home.secret, home.tokenizer.fingerprint, complete)):
        raise InputError(f"the engine at {engine.url} ignores our marks: {self_test.explain(fault)}")
