"""What a detector is. An exact method only weighs cells; it is never handed a key."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from dyemark.findings import Cells, Finding
from dyemark.marks import KeySpec
from dyemark.transcripts import Transcript
from dyemark_detectors.windows import Window

if TYPE_CHECKING:
    from dyemark.keys import Key

_PACKED = np.dtype([("context", "<u4"), ("token", "<u4"), ("weight", "i1")])


@dataclass(frozen=True)
class Weights:
    """A weight for each distinct cell of one key. A cell without context has context 0."""

    spec: KeySpec
    contexts: NDArray[np.uint32]
    tokens: NDArray[np.uint32]
    """For steering, every coordinate in order."""
    values: NDArray[np.float64]

    @property
    def cells(self) -> NDArray[np.uint64]:
        """A number for each."""
        return self.contexts.astype(np.uint64) << np.uint64(32) | self.tokens

    def pack(self) -> Cells:
        """Once they are whole numbers."""
        rows = np.rec.fromarrays([self.contexts, self.tokens, self.values], dtype=_PACKED)
        return Cells(spec=self.spec, packed=base64.b64encode(rows.tobytes()).decode())

    @classmethod
    def unpack(cls, spec: KeySpec, data: bytes) -> Self:
        rows = np.frombuffer(data, _PACKED)
        return cls(spec, rows["context"].copy(), rows["token"].copy(), rows["weight"].astype(np.float64))


class Sums(Protocol):
    """What some text says about each cell of one key, in a form that adds up."""

    def absorb(self, other: Self) -> None: ...

    def weights(self) -> Weights: ...


Reading = Callable[[KeySpec, NDArray[np.intp]], Sums]
"""The sums of a window's tokens at these places, which all have one role."""


class ExactMethod(Protocol):
    name: str
    reference: str | None
    """The model that reads the text, if one does."""
    steers: bool
    """Whether it is for steering keys, or for token marks."""

    def empty(self, spec: KeySpec) -> Sums: ...

    def read(self, window: Window, specs: Sequence[KeySpec]) -> Reading: ...


class PublishedMethod(Protocol):
    """A paper's method, as published. It may read the keys, and its findings are uncalibrated."""

    def judge(self, transcript: Transcript, keys: Sequence[Key], decoys: int, **about: Any) -> Finding:
        """`about` holds the finding's origin, suspect and look."""
