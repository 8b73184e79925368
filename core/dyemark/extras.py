"""Which extra of this package brings a module."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from dyemark.errors import InputError

PROXY = "litellm", "litellm_proxy_extras", "dbos"
"""What `up` needs besides an engine."""

_SHARED = "fastapi llvmlite numba scipy starlette transformers uvicorn"
_EXTRAS = {
    "postgres": "psycopg",
    "verify": "llvmlite numba",
    "models": f"{_SHARED} sklearn skops torch",
    "watch": f"{_SHARED} dbos litellm markdown_it mcp mcp_types openai stamina",
    "works": f"{_SHARED} docx lxml markdown_it nltk pypdfium2 sacrebleu sklearn skops torch",
}
"""Where nothing says what the module is for, the first that brings it is named."""


def _bringing(module: str | None) -> list[str]:
    return [
        extra for extra, modules in _EXTRAS.items() if (module or "").partition(".")[0] in modules.split()
    ]


def missing(module: str | None, extra: str | None = None) -> InputError:
    name, extra = (module or "").partition(".")[0], extra or next(iter(_bringing(module)), "all")
    return InputError(f"this needs {name}; run: python -m pip install 'dyemark[{extra}]'")


@contextmanager
def needing(*extras: str) -> Iterator[None]:
    """Around a command. Extras share modules, so the first that is missing does not tell which it needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        if {*extras}.isdisjoint(_bringing(error.name)):
            raise
        raise missing(error.name, ",".join(extras)) from None


def for_method(method: str | None) -> str:
    return "verify" if method == "counts" else "models"


def require(extra: str, *modules: str) -> None:
    """For modules that another process will import, or that a library imports only when it is too late."""
    if absent := [module for module in modules if find_spec(module) is None]:
        raise missing(absent[0], extra)
