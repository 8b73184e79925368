"""dyemark in a Python program (docs/python.md)."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dyemark.extras import for_method, needing
from dyemark.findings import Finding
from dyemark.home import Home
from dyemark.transcripts import EXCHANGES, GivenText
from dyemark_gateway.failures import explaining

if TYPE_CHECKING:
    from dyemark_gateway.actions.generating import LocalGateway
    from dyemark_middleware.transformers_plugin import MarkingProcessor


def _several(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


class Dyemark:
    """One home. Keep the object: it holds the connections and any model. It raises `DyemarkError`."""

    @explaining()
    def __init__(self, home: str | PathLike[str] | None = None) -> None:
        """By default, the folder `DYEMARK_HOME`, or else the current one."""
        self._home = Home(None if home is None else Path(home), keep_models=True)
        self._home.require_secret()

    def _current(self) -> Home:
        self._home = self._home.reread()
        return self._home

    @explaining()
    def check(
        self, text: str | PathLike[str], *, method: str | None = None, keys: Sequence[str] = ()
    ) -> Finding:
        """Did our model write this, and for whom? A `str` is the text itself, and a `Path` is its file."""
        source = GivenText(text) if isinstance(text, str) else Path(text)
        with needing(for_method(method)):
            from dyemark_gateway.actions import texts

            return texts.check(self._current(), source, method, _several(keys))

    @explaining()
    def audit(
        self,
        transcript: str | PathLike[str] | Iterable[Mapping[str, Any]],
        *,
        method: str | None = None,
        keys: Sequence[str] = (),
        decoys: int = 0,
        anchors: Sequence[str] = (),
    ) -> Finding:
        """Was the model behind these replies trained on ours? Give a file, or rows such as a file holds."""
        source = (
            Path(transcript)
            if isinstance(transcript, str | PathLike)
            else [EXCHANGES.parse(row, f"row {number}") for number, row in enumerate(transcript, start=1)]
        )
        with needing(for_method(method)):
            from dyemark_gateway.actions import texts

            return texts.audit(self._current(), source, method, _several(keys), decoys, _several(anchors))

    @cached_property
    def _gateway(self) -> LocalGateway:
        from dyemark_gateway.actions.generating import LocalGateway

        return LocalGateway(self._home)

    @contextmanager
    def marking(
        self, tokenizer: Any, *, customer: str | None = None, temperature: float = 1.0
    ) -> Iterator[MarkingProcessor]:
        """A logits processor for one request to `generate`, whose `temperature` this must repeat."""
        with ExitStack() as stack:
            with explaining():  # and not around the caller's own code
                processor = stack.enter_context(self._gateway.marking(tokenizer, customer, temperature))
            yield processor
