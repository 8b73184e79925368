"""Which extra of this package brings a module."""

from importlib.util import find_spec

from dyemark.errors import InputError

PROXY = "litellm", "litellm_proxy_extras", "dbos"
"""What `up` needs besides an engine."""

_EXTRAS = {
    "postgres": "psycopg",
    "models": "torch sklearn skops",
    "watch": "dbos fastapi litellm markdown_it mcp mcp_types openai scipy stamina starlette transformers "
    "uvicorn",
    "works": "docx lxml nltk pypdfium2 sacrebleu",
}


def missing(module: str | None, extra: str | None = None) -> InputError:
    name = (module or "").partition(".")[0]
    extra = extra or next((one for one, modules in _EXTRAS.items() if name in modules.split()), "all")
    return InputError(f"this needs {name}; run: python -m pip install 'dyemark[{extra}]'")


def require(extra: str, *modules: str) -> None:
    """For modules that another process will import, or that a library imports only when it is too late."""
    if absent := [module for module in modules if find_spec(module) is None]:
        raise missing(absent[0], extra)
