"""What people and programs touch. It only wires the other packages together."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dyemark.errors import DyemarkError, InputError
    from dyemark.findings import Finding
    from dyemark_gateway.library import Dyemark

__all__ = ["Dyemark", "DyemarkError", "Finding", "InputError"]

_MODULES = {"Dyemark": "dyemark_gateway.library", "Finding": "dyemark.findings"}


def __getattr__(name: str) -> Any:
    """On first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(_MODULES.get(name, "dyemark.errors")), name)
