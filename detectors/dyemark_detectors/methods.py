"""What a detector is. An exact method only weighs cells; it is never handed a key."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dyemark.findings import Finding
from dyemark.marks import KeySpec
from dyemark.transcripts import Transcript

if TYPE_CHECKING:
    from dyemark.keys import Key


@dataclass(frozen=True)
class Weights:
    """A weight for each distinct cell of one key. A cell without context has context 0."""

    spec: KeySpec
    contexts: NDArray[np.uint32]
    tokens: NDArray[np.uint32]
    values: NDArray[np.float64]


@dataclass(frozen=True)
class Weighing:
    tokens: int
    """How many tokens of replies were weighed."""
    replies: tuple[Weights, ...]
    """One for each spec."""
    prompts: tuple[Weights, ...]
    """The prompts, weighed apart: marked prompts would make any model's replies depend on the key."""


class ExactMethod(Protocol):
    name: str
    reference: str | None

    def weigh(
        self, transcript: Transcript, specs: Sequence[KeySpec], stops: Sequence[int] = ()
    ) -> Iterator[Weighing]:
        """The weights after each of the ascending `stops` tokens that is reached, then those of the whole."""


class PublishedMethod(Protocol):
    """A paper's method, as published. It may read the key, and its findings are uncalibrated."""

    def judge(self, transcript: Transcript, key: "Key", decoys: int, **about: Any) -> Finding:
        """`about` holds the finding's origin, suspect and look."""
