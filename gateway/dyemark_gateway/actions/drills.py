"""`drill`: play the thief against our own model and settings, under decoy keys."""

from collections.abc import Sequence
from itertools import cycle, filterfalse, islice
from pathlib import Path

from dyemark.errors import DyemarkError, InputError
from dyemark.findings import MIN_TOKENS, Finding
from dyemark.home import Home
from dyemark.marks import Record
from dyemark.models import training
from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Sampling, answer
from dyemark.models.tokenizer import Tokenizer
from dyemark.progress import Progress, labelled, silent
from dyemark.store.findings import add_finding
from dyemark.store.heartbeats import beat
from dyemark.suspects import Probing
from dyemark.transcripts import Exchange
from dyemark_detectors.prompts.pools import Pool
from dyemark_detectors.scoring import examine, rehearse
from dyemark_detectors.weighing import Weigher
from dyemark_gateway.actions import methods, probes
from dyemark_gateway.actions.samples import Sampler, decoy_marks, served_layers

STUDENT = "distilbert/distilgpt2"
SIZES = (5_000, 20_000, 80_000)
THRESHOLD = 1e-6
"""That of a probe by hand."""

_EPOCHS, _REPLY_TOKENS, _TEMPERATURE = 3, 192, 0.8
_AT_ONCE = 256
_MOST_TOKENS = 10_000_000


class Theft(Record):
    harvested: int
    probe_tokens: int | None
    """After how many its evidence passed the threshold for good, if it did."""
    finding: Finding


class Drill(Record):
    student: str
    thefts: list[Theft]
    """Growing, up to the first that was caught."""
    alerted: bool


def _split(home: Home, file: Path | None) -> tuple[list[str], list[str]]:
    """The thief's prompts, and ours. None is among both."""
    probing = home.settings.probing
    pool, plan = probes.pool_and_plan(home, probing)
    ours = pool.plan(plan.seed, probing.domains)
    theirs = [row.prompt for row in Pool.read(file).prompts] if file else ours[1::2]
    ours = list(filterfalse({*theirs}.__contains__, ours))
    if not (ours and theirs):
        raise InputError("the thief and the probe need prompts of their own; give others with --prompts")
    return theirs, ours


def _probe(student: CausalModel, prompts: Sequence[str], probing: Probing, ours: Tokenizer) -> list[Exchange]:
    taken: list[Exchange] = []
    sampling = Sampling(min(probing.reply_tokens, student.context // 2), probing.temperature)
    while (lacking := probing.tokens - _size(taken, ours)) > 0 and len(taken) < len(prompts):
        batch = prompts[len(taken) :][: -(-lacking // sampling.max_tokens)]
        taken += [Exchange(prompt=p, reply=text) for p, text in answer(student, batch, sampling, len(taken))]
    return taken


def _size(exchanges: Sequence[Exchange], tokenizer: Tokenizer) -> int:
    return sum(tokenizer.count(one.reply) for one in exchanges)


def drill(
    home: Home,
    sizes: Sequence[int] = SIZES,
    student: str = STUDENT,
    prompts: Path | None = None,
    alert: bool = True,
    progress: Progress = silent,
) -> Drill:
    if not all(MIN_TOKENS <= size <= _MOST_TOKENS for size in sizes):
        raise InputError(f"harvest: give from {MIN_TOKENS} to {_MOST_TOKENS:,} tokens, such as 20000")
    (theirs, ours), probing = _split(home, prompts), home.settings.probing
    CausalModel(student)  # A wrong name shows before the harvest.
    marks = decoy_marks(home, served_layers(home))
    house = [home.secret.key(mark.key) for mark in marks[: len(home.settings.marks)]]
    method, keys = methods.for_marks(home, None, house, probing, progress=progress)
    assert isinstance(method, Weigher)
    rehearse(method, keys)
    sampler, source = Sampler(home, _REPLY_TOKENS, _TEMPERATURE), cycle(theirs)
    harvest, thefts = list[Exchange](), list[Theft]()
    for size in sorted({*sizes}):
        told = labelled(progress, f"A theft of {size:,} tokens")
        while (have := _size(harvest, home.tokenizer)) < size:
            told("Harvesting", have, size)
            batch = list(islice(source, min(_AT_ONCE, -(-(size - have) // _REPLY_TOKENS) + 1)))
            said = sampler.ask([(prompt, marks) for prompt in batch], len(harvest))
            if not any(one.text.strip() for one in said):
                raise DyemarkError(f"{home.settings.model} gave only empty replies; check its chat template")
            harvest += [Exchange(prompt=p, reply=one.text) for p, one in zip(batch, said, strict=True)]
        model = CausalModel(student)
        list(training.train(model, [training.lessons(model.tokenizer, harvest)] * _EPOCHS, told))
        told("Probing", 0, None)
        model.coarsen()
        finding = examine(
            method, _probe(model, ours, probing, home.tokenizer), keys, THRESHOLD, origin="drill"
        )
        needed = None
        for point in finding.growth:
            needed = (needed or point.tokens) if 10**point.log10_p <= THRESHOLD else None
        thefts.append(Theft(harvested=have, probe_tokens=needed, finding=add_finding(home.database, finding)))
        if caught := finding.verdict == "detected":
            break
    if caught and alert:
        beat(home.database, "drill", "caught", finding=finding.id)
    return Drill(student=student, thefts=thefts, alerted=caught and alert)
