"""The parts of a round that the watcher takes. Each can be run again, and goes on from what is stored."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial

from sqlalchemy.exc import DBAPIError

from dyemark.errors import DyemarkError, InputError, NotFound, first_line
from dyemark.findings import Finding
from dyemark.home import Home
from dyemark.marks import Plan
from dyemark.rounds import Round, Step
from dyemark.store.findings import add_finding, get_finding
from dyemark.store.rounds import add_step, open_rounds, start_round
from dyemark.store.suspects import get_suspect, note_pulse
from dyemark.suspects import Registered
from dyemark.transcripts import Transcript
from dyemark_detectors.looks import allow_for_missing
from dyemark_detectors.reference import Remembering
from dyemark_detectors.scoring import examine, rehearse
from dyemark_detectors.visits import Superseded, Visit, finding_id
from dyemark_detectors.watcher import agenda, planner, scouting
from dyemark_detectors.weighing import Weigher
from dyemark_gateway.actions import commitments, engines, methods, probes, suspects

PARTS = ("marks", "sealed", "works")

_OPENINGS = {
    "schedule": "Its schedule calls for a round",
    "new model": "It serves a new model",
    "retry": "Its last round failed, and it answers again",
    "request": "A round was asked for",
}
_weighing = threading.RLock()


def request(home: Home, name: str) -> Round:
    """Ask the watcher for a round now, out of the reserve."""
    suspect = suspects.get(home, name).suspect
    if any(one.suspect == name and one.cause == "request" for one in open_rounds(home.database)):
        raise InputError(f"a round of {name} has been asked for already; wait for its findings")
    started = start_round(home.database, suspect, agenda.draft(suspect, "request", home.settings.probing))
    assert started
    return started


def take_part(home: Home, round: Round, part: str) -> None:
    """A fault on our side ends in a finding that says so. Only the database's failures are raised."""
    with suppress(NotFound):
        get_finding(home.database, finding_id(round, part))
        return
    with suppress(Superseded, NotFound):
        one = get_suspect(home.database, round.suspect)
        if part not in (shares := _shares(one, round)):
            return
        reason = f"{_OPENINGS[round.cause]}. It has {round.share:.2g} of the false-alarm budget."
        add_step(home.database, Step(round=round.id, name="start", reason=reason))
        try:
            visit = Visit(home.database, round, suspects.connect(home, one.suspect, one.source))
            if finding := _TAKERS[part](home, visit, shares[part]):
                visit.conclude(part, finding)
        except Superseded, DBAPIError:
            raise
        except Exception as error:
            add_finding(home.database, _our_fault(round, part, error))


def _shares(one: Registered, round: Round) -> dict[str, float]:
    wanted = one.suspect.methods
    exact = ["marks"] * bool({"marks", "signatures"} & {*wanted}) + ["sealed"] * ("works" in wanted)
    return {part: round.share / len(exact) for part in exact} | ({"works": 0.0} if "works" in wanted else {})


def _our_fault(round: Round, part: str, error: Exception) -> Finding:
    return Finding(
        id=finding_id(round, part),
        origin="probe",
        suspect=round.suspect,
        round=round.id,
        verdict="inconclusive",
        reason="our fault",
        detail=_cause(error),
        method=part,
        calibrated=part != "works",
        key="",
        tokens=0,
        threshold=0.0,
    )


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, DyemarkError) else f"{type(error).__name__}: {first_line(error)}"


def _summary(finding: Finding) -> str:
    chance = "" if finding.log10_p is None else f"log10 p is {finding.log10_p:.1f}, "
    against = f"{chance}against a threshold of {finding.threshold:.2g}, after {finding.tokens:,} tokens"
    return f"{finding.verdict}: " + (f"{finding.reason}; {finding.detail}" if finding.detail else against)


def _marks(home: Home, visit: Visit, share: float) -> Finding | None:
    round, wanted, house = visit.round, visit.client.suspect.methods, home.house_keys()
    keys = [key for key in house if ("signatures" if key.spec.steers else "marks") in wanted]
    if not keys:
        raise InputError(f"this home has no key for {' or '.join(wanted)}; change the suspect's methods")
    # Hooks on our one model would mix two threads' gradients, or add one's to another's reading.
    # Counting waits for nothing, so rounds that shared the processor would only all end late.
    counting = round.probing.method != "residual"
    turn = _weighing if counting or any(key.spec.steers for key in house) else nullcontext()
    reference = None if counting else Remembering(engines.reference(home), turn)
    method, keys = methods.for_marks(home, None, keys, round.probing, reference=reference)
    assert isinstance(method, Weigher)
    with turn:
        rehearse(method, keys)
    pool, plan = probes.pool_and_plan(
        home, round.probing, round.number if round.cause == "schedule" else None
    )
    commitments.commit_plan(home, keys, pool, plan)

    def scout(transcript: Transcript, names: Sequence[str]) -> list[str]:
        assert reference
        alike = scouting.rank(transcript, names, pool, home.tokenizer, reference)
        found = ", ".join(f"{name} {value:.2f}" for name, value in alike.items())
        visit.note("scouting", f"Likeness to our model: {found}. So {next(iter(alike))} gets most prompts.")
        return list(alike)

    finding, take = None, partial(visit.look, method.name, plan)
    for stage in planner.stages(
        take, round.probing, pool, plan, share, home.tokenizer, scout if reference else None
    ):
        commitments.require_undisclosed(home, keys)
        with turn:
            finding = examine(
                method, stage.collected.transcript, keys, stage.threshold, **visit.about(stage.look)
            )
        finding = allow_for_missing(finding, stage.collected)
        decided = finding.verdict == "detected" or finding.reason == "prompts marked"
        visit.note(stage.look, _summary(finding) + ". That decides the round." * decided)
        if decided:
            break
    return finding


def _works(part: str, home: Home, visit: Visit, share: float) -> Finding | None:
    from dyemark_gateway.actions.work_probes import Compared, NothingToProbe, Sealed

    given = home, visit.client.suspect, visit.round.probing
    try:
        taker = Sealed(*given) if part == "sealed" else Compared(*given, "works", str(visit.round.number))
    except NothingToProbe as cause:
        visit.note(part, f"Skipped: {cause}")
        return None
    visit.note(part, _summary(finding := taker.take(visit, share)))
    return finding


_TAKERS: dict[str, Callable[[Home, Visit, float], Finding | None]] = {
    "marks": _marks,
    "sealed": partial(_works, "sealed"),
    "works": partial(_works, "works"),
}


def take_pulse(home: Home, round: Round) -> None:
    """One short call, to learn whether the suspect answers, and with which model."""
    with suppress(Superseded, NotFound):
        one = get_suspect(home.database, round.suspect)
        try:
            visit = Visit(home.database, round, suspects.connect(home, one.suspect, one.source))
        except InputError as error:
            note_pulse(home.database, round.suspect, fault=str(error))
            return
        plan = Plan(pool="", planner=1, seed="")
        for reply in visit.look(
            "pulse", plan, "pulse", None, [suspects.PULSE], suspects.PULSE_PROBING
        ).replies:
            note_pulse(home.database, round.suspect, fault=reply.fault if reply.outcome == "failed" else None)
            if reply.served_model:
                agenda.heed_model(home.database, one, round, reply.served_model)
                agenda.retry(home.database, one, round)
