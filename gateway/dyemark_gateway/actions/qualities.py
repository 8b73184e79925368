"""`quality`: what the marks cost on an evaluation set, against the same model unmarked."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from scipy import stats

from dyemark.errors import InputError
from dyemark.home import Home
from dyemark.marks import Record
from dyemark.policy import Layer
from dyemark.progress import Progress, labelled, silent
from dyemark.shares import Shares
from dyemark.transcripts import Exchange
from dyemark_detectors.grading import TASKS, Task, grades
from dyemark_detectors.reference import Reference
from dyemark_gateway.actions import engines
from dyemark_gateway.actions.samples import Said, Sampler, decoy_marks, served_layers
from dyemark_gateway.actions.strengths import candidates
from dyemark_middleware.strength import Distortion

MAX_TASKS = 100_000

_READ_TASKS = 200
"""So many are enough for KL and loss, which vary little."""


class Measure(Record):
    name: str
    tasks: int
    unmarked: float | None
    marked: float | None
    difference: float
    low: float
    high: float
    """With `low`, a 95% interval of the difference."""


class Quality(Record):
    marks: list[Layer]
    temperature: float
    measures: list[Measure]


def _measure(name: str, pairs: Sequence[tuple[float, float]], both: bool = True) -> Measure:
    """Each pair is of one task, unmarked and marked."""
    plain, marked = np.array(pairs, float).T
    gaps, count = marked - plain, len(pairs)
    if all(isinstance(value, bool) for pair in pairs for value in pair):
        # Bonett and Price (2012). Unlike the plain interval, it does not vanish where no answer changed.
        better, worse = (((gaps == sign).sum() + 1) / (count + 2) for sign in (1, -1))
        centre, spread = better - worse, math.sqrt((better + worse - (better - worse) ** 2) / (count + 2))
        reach = stats.norm.ppf(0.975) * spread
    else:
        centre, reach = gaps.mean(), stats.t.ppf(0.975, count - 1) * stats.sem(gaps)
    return Measure(
        name=name,
        tasks=count,
        unmarked=plain.mean() if both else None,
        marked=marked.mean() if both else None,
        difference=gaps.mean(),
        low=centre - reach,
        high=centre + reach,
    )


def _graded(home: Home, task: Task, said: Said) -> dict[str, float]:
    return {"tokens": home.tokenizer.count(said.text), "cut off": said.cut, **dict(grades(task, said.text))}


def _along(
    home: Home, reference: Reference, texts: Sequence[Exchange], layers: Sequence[Layer], temperature: float
) -> Iterator[tuple[Distortion, Shares]]:
    """For each text, its distortion and the shares of the tokens written.

    Each has draws of its own, or all would share one error, which no interval would show.
    """
    for seed, text in enumerate(texts):
        if found := candidates(home.tokenizer, reference, [text]):
            chances, shares, written = found
            yield Distortion(chances, shares, layers, temperature, seed), written


def quality(
    home: Home, path: Path, max_tokens: int = 256, temperature: float = 0.8, progress: Progress = silent
) -> Quality:
    """Each task gets decoy keys of its own, so the result is an average over keys."""
    tasks = list(islice((task for task in TASKS.read(path) if task.prompt.strip()), MAX_TASKS + 1))
    if not 2 <= len(tasks) <= MAX_TASKS:
        raise InputError(f'{path}: give from 2 to {MAX_TASKS:,} tasks, one a line, as {{"prompt": "…"}}')
    if any(task.expect in ("number", "text") and not task.answer.strip() for task in tasks):
        raise InputError(f"{path}: a task expects a number or a text, and has no answer; add it")
    layers, pairs = served_layers(home), defaultdict(list)
    sampler = Sampler(home, max_tokens, temperature)
    plain = sampler.ask([(task.prompt, []) for task in tasks], progress=labelled(progress, "Unmarked"))
    asked = [(task.prompt, decoy_marks(home, layers)) for task in tasks]
    marked = sampler.ask(asked, progress=labelled(progress, "Marked"))
    for task, *both in zip(tasks, plain, marked, strict=True):
        before, after = (_graded(home, task, said) for said in both)
        for name in before:
            pairs[name].append((before[name], after[name]))
    costs: dict[str, list[tuple[float, float]]] = {}
    # Steering has no closed form; `calibrate` measures its KL.
    if temperature and not any(layer.steers for layer in layers):
        progress("Reading their probabilities", 0, None)
        along = partial(_along, home, engines.reference(home), layers=layers, temperature=temperature)
        replies = [Exchange(prompt=t.prompt, reply=said.text) for t, said in zip(tasks, marked, strict=True)]
        answers = [
            Exchange(prompt=t.prompt, reply=t.answer) for t in tasks if t.answer and t.expect != "tool"
        ]
        costs["KL, nats a token"] = [(0.0, one.kl()) for one, _ in along(_spread(replies))]
        costs["loss on the answers"] = [(0.0, one.loss(written)) for one, written in along(_spread(answers))]
    measures = [_measure(name, own, False) for name, own in costs.items() if len(own) > 1]
    measures += [_measure(name, own) for name, own in pairs.items() if len(own) > 1]
    return Quality(marks=layers, temperature=temperature, measures=measures)


def _spread(texts: Sequence[Exchange]) -> Sequence[Exchange]:
    return texts[:: -(-len(texts) // _READ_TASKS) or 1]
