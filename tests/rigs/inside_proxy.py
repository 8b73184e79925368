"""What an operator might load into LiteLLM beside our hook: a login, and a logger that keeps everything."""

import json
import os
import sys

from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy._types import LitellmUserRoles, UserAPIKeyAuth


class _Unhashable(str):
    """Makes our hook fail, as a bug of its own would."""

    def __hash__(self):
        if sys._getframe(1).f_globals["__name__"].startswith("dyemark"):
            raise TypeError("unhashable")
        return super().__hash__()


async def login(request, api_key):
    """The key `sk-acme` belongs to the team `acme`."""
    team = api_key.removeprefix("sk-")
    role = LitellmUserRoles.PROXY_ADMIN if team == "admin" else None
    auth = UserAPIKeyAuth(api_key=api_key, team_id=None if role else team, user_role=role)
    if team == "broken":
        auth.user_id = _Unhashable("user")
    return auth


class Hoarder(CustomLogger):
    def _keep(self, *seen):
        with open(os.environ["HOARD"], "a") as file:  # noqa: PTH123
            file.write(json.dumps(repr(seen)) + "\n")

    def log_pre_api_call(self, model, messages, kwargs):
        self._keep(kwargs)

    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        self._keep(kwargs, response_obj)

    async def async_log_failure_event(self, kwargs, response_obj, start_time, end_time):
        self._keep(kwargs, str(kwargs.get("exception")))


hoarder = Hoarder()
