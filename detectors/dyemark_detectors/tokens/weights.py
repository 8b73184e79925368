"""The two weightings of a token mark: `residual` with a reference, and `counts` without."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from dyemark.findings import MIN_TOKENS
from dyemark.marks import KeySpec
from dyemark.models.tokenizer import Tokenizer
from dyemark.progress import Progress, silent
from dyemark.transcripts import Transcript
from dyemark_detectors.methods import Weighing
from dyemark_detectors.reference import Reference, Top
from dyemark_detectors.tokens.tally import Tally
from dyemark_detectors.tokens.windows import PROMPT, REPLY, Window, windows


class TokenWeights:
    def __init__(
        self, tokenizer: Tokenizer, reference: Reference | None, progress: Progress = silent
    ) -> None:
        self.name = "residual" if reference else "counts"
        self.reference = reference.name if reference else None
        self._tokenizer = tokenizer
        self._reference = reference
        self._progress = progress
        self._special = np.array(tokenizer.special_ids, np.int64)

    def weigh(
        self, transcript: Transcript, specs: Sequence[KeySpec], stops: Sequence[int] = ()
    ) -> Iterator[Weighing]:
        frame = self._tokenizer.frame if self._reference else ([], [])
        return self.weigh_windows(windows(transcript, self._tokenizer, frame), specs, stops)

    def weigh_windows(
        self, source: Iterable[Window], specs: Sequence[KeySpec], stops: Sequence[int] = ()
    ) -> Iterator[Weighing]:
        replies, prompts = [Tally(spec) for spec in specs], [Tally(spec) for spec in specs]
        ahead, done = deque(stops), 0

        def so_far() -> Weighing:
            return Weighing(done, tuple(t.weights() for t in replies), tuple(t.weights() for t in prompts))

        for window in source:
            top = self._reference.top_logprobs(window.tokens.tolist()) if self._reference else None
            self._count(prompts, window, top, np.flatnonzero(window.roles == PROMPT))
            places = np.flatnonzero(window.roles >= REPLY)
            while len(places):
                part, places = np.split(places, [ahead[0] - done if ahead else len(places)])
                self._count(replies, window, top, part[window.roles[part] == REPLY])
                done += len(part)
                if ahead and done == ahead[0]:
                    ahead.popleft()
                    yield so_far()
            if done >= MIN_TOKENS:
                self._progress("Weighing tokens", done, None)
        yield so_far()

    def _count(self, tallies: list[Tally], window: Window, top: Top | None, places: NDArray[np.intp]) -> None:
        for tally in tallies if len(places) else ():
            at = places[window.follows[places]] if tally.spec.contextual else places
            previous = window.tokens[at - 1]
            tally.observe(previous, window.tokens[at])
            if top:
                candidates, logprobs = top[0][at - 1], top[1][at - 1]
                chances = np.exp(logprobs, dtype=np.float64) * ~np.isin(candidates, self._special)
                tally.expect(previous, candidates, chances)
