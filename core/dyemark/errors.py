"""One exception tree. A message is one line that names the thing, the cause and the remedy."""

from collections.abc import Sequence
from typing import Any, Protocol


class DyemarkError(Exception):
    """The work failed."""

    exit_status = 1


class InputError(DyemarkError):
    """The caller's input or usage is wrong, and nothing was changed."""

    exit_status = 2


class NotFound(InputError):
    """The thing that was named does not exist."""


class TooOften(InputError):
    """The caller has used up a rate limit."""


class _Invalid(Protocol):
    def errors(self) -> Sequence[Any]: ...


def first_fault(error: _Invalid) -> str:
    """A failed validation as `field: cause`, without the value, which may be a secret or customer text."""
    fault = error.errors()[0]
    field = ".".join(str(part) for part in fault["loc"])
    cause = {
        "extra_forbidden": "unknown field; correct its spelling or remove it",
        "string_type": "must be text; put it in quotes",
        "float_parsing": "write a plain number, with a point and no comma or unit, such as 1500.5",
        "int_parsing": "write a whole number, with no comma or unit, such as 20000",
        "missing": "this field is missing; add it",
    }.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    return f"{field}: {cause}" if field else cause


def first_line(error: BaseException) -> str:
    """Another library's error, cut down to fit into one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
