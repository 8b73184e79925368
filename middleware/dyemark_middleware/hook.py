"""The LiteLLM callback. Register it as `dyemark_middleware.hook.callback`."""

from typing import Any

from fastapi import HTTPException
from litellm.integrations.custom_logger import CustomLogger

from dyemark import directive
from dyemark.errors import InputError
from dyemark.home import Home
from dyemark_middleware.guard import with_directive
from dyemark_middleware.recorder import Recorder

FLAG = "dyemark"
"""A deployment is protected when its `model_info` sets this to true."""


class Hook(CustomLogger):
    def __init__(self, home: Home) -> None:
        super().__init__()
        self._marks = home.house_marks()
        self._directive = directive.seal(home.secret, self._marks)
        self._recorder = Recorder(home.database)
        self._recorder.start()

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: Any) -> Any:
        """Runs after routing, once the deployment is known."""
        details = kwargs["litellm_logging_obj"].model_call_details
        if not (kwargs.get("model_info") or {}).get(FLAG):
            details.pop(FLAG, None)
            return None
        try:
            marked = with_directive(kwargs, self._directive)
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        # The request is counted here: `no-log` or a disconnect keeps the success callback from running.
        if FLAG not in details:
            details[FLAG] = _caller(kwargs)
            self._recorder.record(details[FLAG], self._marks, requests=1, tokens=0)
        return marked

    async def async_log_success_event(
        self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any
    ) -> None:
        if caller := kwargs.get(FLAG):
            tokens = (kwargs.get("standard_logging_object") or {}).get("completion_tokens") or 0
            self._recorder.record(caller, self._marks, requests=0, tokens=tokens)


def _caller(kwargs: dict[str, Any]) -> tuple[str, str]:
    """The customer and the model's public name."""
    # One of the two is LiteLLM's, and the other the client's own, whose JSON can't hold such an object.
    for metadata in kwargs.get("litellm_metadata"), kwargs.get("metadata"):
        if isinstance(metadata, dict) and hasattr(metadata.get("user_api_key_auth"), "team_id"):
            auth = metadata["user_api_key_auth"]
            names = {"team": auth.team_id, "user": auth.user_id, "key": (auth.token or "")[:16]}
            customer = next((f"{kind}:{name}" for kind, name in names.items() if name), "unknown")
            return customer, str(metadata.get("model_group") or kwargs["model"])
    return "unknown", str(kwargs["model"])


def __getattr__(name: str) -> Hook:
    """Made on first use, so that importing this module opens no home."""
    if name != "callback":
        raise AttributeError(name)
    return globals().setdefault(name, Hook(Home()))  # type: ignore[no-any-return]
