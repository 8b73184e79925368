"""LiteLLM's deployments: which are protected, and where their engines are."""

import os
import re
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import httpx
import litellm

from dyemark.marks import DEPLOYMENT_FLAG

_FRESH_SECONDS = 1.0
_ENGINE_ROUTES = re.compile(
    r"/*(v\d+|chat|completions|responses|messages|invocations|inference|generative_scoring)\b"
)
"""Other services may live beside these, behind one ingress."""


class Address(NamedTuple):
    """An engine's routes: all that lies under its `api_base`, less the `/v1`."""

    host: str
    port: int
    path: str

    @classmethod
    def of(cls, url: Any) -> Address:
        return cls(url.host, url.port or (443 if url.scheme == "https" else 80), url.path)

    def covers(self, other: Address) -> bool:
        return self[:2] == other[:2] and other.path.startswith(self.path)


@dataclass(frozen=True)
class Deployment:
    id: str
    name: str
    """The model's public name, as configured. The name that a client sent may be an alias or a wildcard."""
    protected: bool
    params: Mapping[str, Any] = field(repr=False)

    @cached_property
    def connection(self) -> dict[str, Any]:
        """`params`, with its provider, `api_base` and `api_key` found as LiteLLM finds them."""
        params = dict(self.params)
        litellm.utils.load_credentials_from_list(params)
        names = "model", "custom_llm_provider", "api_base", "api_key"
        _, provider, key, base = litellm.get_llm_provider(**{name: params.get(name) for name in names})
        if provider in ("openai", "text-completion-openai"):
            base = (
                base
                or litellm.api_base
                or os.environ.get("OPENAI_BASE_URL")
                or os.environ.get("OPENAI_API_BASE")
            )
            key = key or litellm.api_key or litellm.openai_key or os.environ.get("OPENAI_API_KEY")
        return params | {
            "custom_llm_provider": provider,
            "api_base": base,
            "api_key": params.get("api_key") or key,
        }

    @cached_property
    def address(self) -> Address:
        host, port, path = Address.of(httpx.URL(self.connection["api_base"] or ""))
        return Address(host, port, path.rstrip("/").removesuffix("/v1") + "/")

    @property
    def completions_url(self) -> str:
        return f"{(self.connection['api_base'] or '').rstrip('/')}/completions"

    def served_name(self, model: str) -> str:
        """The engine's name for the model of a call."""
        return model.removeprefix(self.connection["custom_llm_provider"] + "/")


class Deployments:
    """Follows the proxy's router, whose list changes while it runs."""

    def __init__(self) -> None:
        self._by_id: dict[str, Deployment] = {}
        self._protected: list[Deployment] = []
        self._read_at = -_FRESH_SECONDS

    def find(self, call: Mapping[str, Any]) -> Deployment | None:
        """The deployment that a call goes to."""
        info = call.get("model_info") or {}
        if wanted := info.get("original_model_id") or info.get("id"):
            self._refresh(force=wanted not in self._by_id)
            if found := self._by_id.get(wanted):
                return found
        # A health check or a bridged call may carry no ID.
        self._refresh()
        for one in self._protected:
            same_model = one.served_name(str(call.get("model"))) == one.served_name(one.params["model"])
            if same_model and call.get("api_base") in (
                one.params.get("api_base"),
                one.connection["api_base"],
            ):
                return one
        return None

    def protects(self, address: Address) -> bool:
        self._refresh()
        return any(
            one.address.covers(address) and _ENGINE_ROUTES.match(address.path, len(one.address.path))
            for one in self._protected
        )

    def _refresh(self, force: bool = False) -> None:
        if not force and time.monotonic() - self._read_at < _FRESH_SECONDS:
            return
        router = getattr(sys.modules.get("litellm.proxy.proxy_server"), "llm_router", None)
        found = {}
        for entry in router.model_list if router else ():
            info = entry["model_info"]
            name = info.get("team_public_model_name") or entry["model_name"]
            one = Deployment(info["id"], name, bool(info.get(DEPLOYMENT_FLAG)), dict(entry["litellm_params"]))
            found[one.id] = known if (known := self._by_id.get(one.id)) == one and known else one
        self._by_id, self._protected = found, [one for one in found.values() if one.protected]
        self._read_at = time.monotonic()
