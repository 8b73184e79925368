"""`dyemark up`: a LiteLLM proxy with our hook, an engine, the control API and the watcher."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import uvicorn
import yaml
from filelock import FileLock, Timeout

from dyemark import directive
from dyemark.endpoints import api_key_from
from dyemark.errors import InputError
from dyemark.home import HOME_VARIABLE, Home
from dyemark.keys import SECRET_VARIABLE
from dyemark.marks import DEPLOYMENT_FLAG, Record
from dyemark_gateway import api, watcher
from dyemark_gateway.actions import engines, keys
from dyemark_gateway.services import HOST, Service, free_port, listen


class Addresses(Record):
    gateway_url: str
    gateway_key: str
    model: str
    engine_url: str
    control_url: str


@dataclass(frozen=True)
class Stack:
    addresses: Addresses
    services: list[Service]


@contextmanager
def up(home: Home, port: int | None = None, control_port: int | None = None) -> Iterator[Stack]:
    """Everything is ready when this yields, and gone when it returns."""
    settings, secret = home.settings, home.secret
    with ExitStack() as stack:
        control = stack.enter_context(listen(control_port))
        # Held until the other ports are chosen, so that no two are the same.
        with listen(port) as reserved:
            port, engine_port = reserved.getsockname()[1], free_port()
        home.house_keys()  # refuses another tokenizer
        services = []
        if settings.engine:
            engines.require_marking(home, engines.connect(home, settings.engine))
            engine_url, engine_key = settings.engine.url, api_key_from(settings.engine.api_key_env)
        home.run_folder.mkdir(mode=0o700, exist_ok=True)
        try:
            stack.enter_context(FileLock(home.run_folder / "up.lock", timeout=0))
        except Timeout:
            raise InputError(
                f"`dyemark up` already runs in {home.path}; stop it, or use another home"
            ) from None
        home.gateway_file.unlink(missing_ok=True)  # left by an `up` that was killed
        if not settings.engine:
            services.append(stack.enter_context(start_engine(home, engine_port)))
            engine_url, engine_key = f"{services[0].url}/v1", secret.api_key("engine")

        config = proxy_config(settings.model, engine_url)
        api_keys = {"DYEMARK_ENGINE_KEY": engine_key, "LITELLM_MASTER_KEY": secret.api_key("gateway")}
        proxy = stack.enter_context(start_proxy(home, config, int(port), api_keys))

        stack.enter_context(watch(home, control))

        for engine in services:
            engine.wait_until_ready()
        proxy.wait_until_ready("/health/liveliness")
        addresses = Addresses(
            gateway_url=f"{proxy.url}/v1",
            gateway_key=secret.api_key("gateway"),
            model=settings.model,
            engine_url=engine_url,
            control_url=control_url(control),
        )
        home.gateway_file.write_text(addresses.gateway_url)
        stack.callback(home.gateway_file.unlink, missing_ok=True)
        yield Stack(addresses, [*services, proxy])


def control_url(control: socket.socket) -> str:
    return "http://{}:{}".format(*control.getsockname())


@contextmanager
def watch(home: Home, control: socket.socket) -> Iterator[None]:
    """A worker of the watcher, and the control API on this socket."""
    keys.control_tokens(home)  # refuses weak ones
    with watcher.working(home) as worker:
        app = api.create_app(lambda: worker.home, ip_address(control.getsockname()[0]).is_loopback)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        thread = threading.Thread(target=server.run, args=([control],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(5)


def start_engine(home: Home, port: int) -> Service:
    environment = {
        SECRET_VARIABLE: home.secret.material.hex(),
        directive.FALLBACK_VARIABLE: keys.fallback(home),
        directive.LAYERS_VARIABLE: ",".join(map(str, home.settings.steered_layers)),
    }
    arguments = ["dyemark_middleware.engine", home.model_source, home.settings.model, str(port)]
    return Service("engine", arguments, port, home.run_folder / "engine.log", environment)


def start_unmarked_engine(source: str, log: Path) -> Service:
    port = free_port()
    return Service("engine", ["dyemark_gateway", "serve", source, "--port", str(port)], port, log)


def proxy_config(model: str, engine_url: str) -> dict[str, Any]:
    deployment = {
        "model_name": model,
        "litellm_params": {
            "model": f"hosted_vllm/{model}",
            "api_base": engine_url,
            "api_key": "os.environ/DYEMARK_ENGINE_KEY",
        },
        "model_info": {DEPLOYMENT_FLAG: True},
    }
    return {
        "model_list": [deployment],
        "litellm_settings": {"callbacks": ["dyemark_middleware.hook.callback"]},
    }


def start_proxy(
    home: Home, config: dict[str, Any], port: int, environment: dict[str, str], name: str = "gateway"
) -> Service:
    path = home.run_folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")
    # LiteLLM would take the shell's database for its own, and migrate it.
    unrelated = [name for name in os.environ if name.startswith(("DATABASE_", "DIRECT_URL", "NUM_WORKERS"))]
    database = home.settings.database_url_env
    variables: dict[str, str | None] = {
        **dict.fromkeys(name for name in unrelated if name != database),
        HOME_VARIABLE: str(home.path),
        SECRET_VARIABLE: home.given_secret,
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        **environment,
    }
    arguments = ["litellm.proxy.proxy_cli", "--config", str(path), "--host", HOST, "--port", str(port)]
    return Service(name, arguments, port, home.run_folder / f"{name}.log", variables)
