"""From a transcript to weights, by the exact method that suits each key. No key is seen here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dyemark.findings import MIN_TOKENS
from dyemark.marks import KeySpec
from dyemark.models.tokenizer import Tokenizer
from dyemark.progress import Progress, silent
from dyemark.transcripts import Transcript
from dyemark_detectors.methods import ExactMethod, Reading, Sums, Weights
from dyemark_detectors.windows import PROMPT, REPLY, Frame, Window, windows


@dataclass(frozen=True)
class Weighing:
    tokens: int
    """How many tokens of replies were weighed."""
    replies: tuple[Weights, ...]
    """One for each spec."""
    prompts: tuple[Weights, ...]
    """The prompts, weighed apart: marked prompts would make any model's replies depend on the key."""


@dataclass
class Part:
    """A stretch of a transcript, with sums for each spec."""

    replies: list[Sums]
    prompts: list[Sums]
    tokens: int = 0

    def absorb(self, other: Part) -> None:
        for mine, theirs in zip(self.replies + self.prompts, other.replies + other.prompts, strict=True):
            mine.absorb(theirs)
        self.tokens += other.tokens

    def weighing(self) -> Weighing:
        replies, prompts = (tuple(one.weights() for one in sums) for sums in (self.replies, self.prompts))
        return Weighing(self.tokens, replies, prompts)


class Weigher:
    def __init__(self, tokenizer: Tokenizer, *methods: ExactMethod, progress: Progress = silent) -> None:
        """At most one method for token marks, and one for steering."""
        self.name = "+".join(method.name for method in methods)
        self.reference = " and ".join(dict.fromkeys(m.reference for m in methods if m.reference)) or None
        self.tokenizer = tokenizer
        self._methods = {method.steers: method for method in methods}
        self._progress = progress

    @property
    def frame(self) -> Frame:
        return self.tokenizer.frame if self.reference else ([], [])

    def windows(self, transcript: Transcript) -> Iterator[Window]:
        return windows(transcript, self.tokenizer, self.frame)

    def weigh(
        self, transcript: Transcript, specs: Sequence[KeySpec], stops: Iterable[int] = ()
    ) -> Iterator[Weighing]:
        """The weights after each of the ascending `stops` tokens that is reached, then those of the whole."""
        return self.weigh_windows(self.windows(transcript), specs, stops)

    def weigh_windows(
        self, source: Iterable[Window], specs: Sequence[KeySpec], stops: Iterable[int] = ()
    ) -> Iterator[Weighing]:
        whole = self.join((), specs)
        for part in self.parts(source, specs, stops):
            whole.absorb(part)
            yield whole.weighing()

    def join(self, parts: Iterable[Part], specs: Sequence[KeySpec]) -> Part:
        replies, prompts = ([self._methods[spec.steers].empty(spec) for spec in specs] for _ in range(2))
        joined = Part(replies, prompts)
        for part in parts:
            joined.absorb(part)
        return joined

    def parts(
        self, source: Iterable[Window], specs: Sequence[KeySpec], stops: Iterable[int]
    ) -> Iterator[Part]:
        """The text up to each stop from the one before, then the rest, which may be empty."""
        part, done, ahead = self.join((), specs), 0, iter(stops)
        stop = next(ahead, None)
        kinds = {spec.steers: [other for other in specs if other.steers == spec.steers] for spec in specs}
        for window in source:
            readings = {steers: self._methods[steers].read(window, own) for steers, own in kinds.items()}
            count = partial(_count, readings, specs)
            count(part.prompts, np.flatnonzero(window.roles == PROMPT))
            places = np.flatnonzero(window.roles >= REPLY)
            while len(places):
                taken, places = np.split(places, [len(places) if stop is None else stop - done])
                count(part.replies, taken[window.roles[taken] == REPLY])
                part.tokens, done = part.tokens + len(taken), done + len(taken)
                if done == stop:
                    yield part
                    part, stop = self.join((), specs), next(ahead, None)
            if done >= MIN_TOKENS:
                self._progress("Weighing tokens", done, None)
        yield part


def _count(
    readings: dict[bool, Reading], specs: Sequence[KeySpec], totals: list[Sums], places: NDArray[np.intp]
) -> None:
    for total, spec in zip(totals, specs, strict=True) if len(places) else ():
        total.absorb(readings[spec.steers](spec, places))
