"""Our own model: behind an engine where one is named, and else from its local weights."""

import asyncio
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dyemark import directive, self_test
from dyemark.endpoints import Endpoint, api_key_from
from dyemark.errors import InputError
from dyemark.home import Home
from dyemark.marks import Shape
from dyemark.models.sites import weight_files
from dyemark_detectors.engine_client import EngineClient
from dyemark_detectors.reference import LocalReference, Reference, RemoteReference
from dyemark_middleware.policy import Decider, steering

if TYPE_CHECKING:
    from dyemark.models.causal import CausalModel


def steering_needed(home: Home) -> tuple[Shape, ...]:
    """What the policy may ask of the engine that serves our model."""
    return steering(Decider(home.settings, home.keyring()).layers_for(home.settings.model))


def has_weights(home: Home) -> bool:
    """Behind an engine the model may be huge, so it is loaded only from a folder that the settings name."""
    if home.settings.model_path:
        return Path(home.model_source).is_dir() and bool(weight_files(home.model_source))
    return home.settings.engine is None


def _load(home: Home, source: str) -> CausalModel:
    from dyemark.models.causal import shared

    model = shared(source)
    if home.kept_models is not None:
        home.kept_models[source] = model
    return model


def local_model(home: Home, purpose: str, remedy: str = "") -> CausalModel:
    if not has_weights(home):
        raise InputError(
            f"{purpose} needs the model's weights, which an engine's URL does not give; "
            f"set `model_path` in dyemark.yaml to a folder with their safetensors files{remedy}"
        )
    return _load(home, home.model_source)


def connect(home: Home, engine: Endpoint) -> EngineClient:
    return EngineClient(engine.url, home.settings.model, api_key_from(engine.api_key_env))


def reference(home: Home, engine: Endpoint | None = None) -> Reference:
    if engine := engine or home.settings.engine:
        return RemoteReference(connect(home, engine), directive.seal(home.secret, []), home.tokenizer)
    return LocalReference(home.settings.model, home.tokenizer, partial(_load, home))


def require_marking(home: Home, engine: EngineClient) -> None:
    async def complete(sealed: str) -> str:
        return str(engine.complete(sealed, **self_test.REQUEST)["text"])

    needed = steering_needed(home)
    if fault := asyncio.run(self_test.diagnose(home.secret, home.tokenizer.fingerprint, complete, needed)):
        raise InputError(f"the engine at {engine.url} ignores our marks: {self_test.explain(fault)}")
