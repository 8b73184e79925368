"""Asking our own engine directly, past the gateway."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from dyemark.errors import DyemarkError, first_line
from dyemark.marks import DIRECTIVE_FIELD

if TYPE_CHECKING:
    import httpx


class EngineClient:
    def __init__(self, url: str, model: str, api_key: str) -> None:
        self.url = url
        self.model = model
        self._api_key = api_key

    @cached_property
    def _http(self) -> httpx.Client:
        import httpx

        headers = {"Authorization": f"Bearer {self._api_key}"}
        return httpx.Client(headers=headers, timeout=httpx.Timeout(600, connect=10))

    def complete(self, directive: str, **fields: Any) -> dict[str, Any]:
        """The first choice of a completion."""
        import httpx

        body = {"model": self.model, "vllm_xargs": {DIRECTIVE_FIELD: directive}, **fields}
        try:
            response = self._http.post(f"{self.url}/completions", json=body)
            if response.is_success:
                return dict(response.json()["choices"][0])
            cause = f"{response.status_code} {' '.join(response.text.replace(directive, '…').split())[:200]}"
        except (httpx.HTTPError, LookupError, TypeError, ValueError) as error:
            cause = first_line(error)
        raise DyemarkError(f"the engine at {self.url} failed ({cause}); check `engine` in dyemark.yaml")
