"""Which rounds are due."""

from collections.abc import Container
from datetime import UTC, datetime

from sqlalchemy import Engine

from dyemark.rounds import Cause, Round, Step, pot_size, reserve_share
from dyemark.schedules import NEVER, last_slot
from dyemark.store import writing
from dyemark.store.findings import list_standings, rearm
from dyemark.store.rounds import add_step, last_round, start_round
from dyemark.store.suspects import note_pulse
from dyemark.suspects import Probing, Registered, Suspect

_MODELS_REMEMBERED = 50


def draft(suspect: Suspect, cause: Cause, probing: Probing, **fields: object) -> Round:
    """Outside the schedule, a round that tests anything draws on the reserve."""
    share = 0.0 if cause in ("schedule", "pulse") else reserve_share(suspect)
    own = probing.model_copy(update={"concurrency": suspect.concurrency or probing.concurrency})
    return Round.model_validate(
        {"suspect": suspect.name, "cause": cause, "share": share, "probing": own} | fields
    )


def period(moment: datetime, minutes: float) -> datetime:
    """The start of the stretch of so many minutes that the moment is in."""
    return datetime.fromtimestamp(moment.timestamp() // (60 * minutes) * 60 * minutes, UTC)


def due(
    one: Registered, probing: Probing, pulse_minutes: float, moment: datetime, begun: Container[str] = ()
) -> list[Round]:
    """The latest slots only: one that was missed is not made up for. Every worker gives them the same IDs."""
    suspect = one.suspect
    if one.state != "active" or suspect.schedule == NEVER:
        return []
    slots: dict[Cause, datetime] = (
        {"pulse": max(one.added_at, period(moment, pulse_minutes))} if pulse_minutes else {}
    )
    slots["schedule"] = last_slot(suspect.schedule, moment)
    return [
        draft(suspect, cause, probing, id=id, slot=slot, started_at=moment)
        for cause, slot in slots.items()
        if (id := f"{suspect.name}/{cause}/{slot:%Y%m%dT%H%M%S}") not in begun
    ]


def heed_model(database: Engine, one: Registered, pulse: Round, served: str) -> None:
    """Look again when a pulse brings a model that none has before; but only once between scheduled rounds."""
    if served in one.served_models:
        return
    suspect = one.suspect
    if one.served_models:
        with writing(database).begin() as connection:
            rearm(connection, suspect.name)
        last = last_round(database, suspect.name, ("schedule", "new model"))
        again = draft(suspect, "new model", pulse.probing, id=f"{pulse.id}/model")
        if last and last.cause == "new model" and last.id != again.id:
            outcome = (
                "It has changed once already since the last scheduled round, so this waits for the next."
            )
        else:
            start_round(database, suspect, again)
            outcome = "So it is looked at again."
        reason = f"The served model changed from {one.served_models[-1]!r} to {served!r}. {outcome}"
        add_step(database, Step(round=pulse.id, name="new model", reason=reason))
    note_pulse(database, suspect.name, served_models=[*one.served_models, served][-_MODELS_REMEMBERED:])


def retry(database: Engine, one: Registered, pulse: Round) -> None:
    """After a good pulse, make up once for a round that an outage spoiled, while half the reserve is left."""
    name = one.suspect.name
    last = last_round(database, name, ("schedule", "new model", "request", "retry"))
    if (
        not last
        or last.cause != "schedule"
        or 2 * one.false_alarms_used.get("reserve", 0) >= pot_size(one.suspect)
    ):
        return
    latest = (standing.latest for standing in list_standings(database, suspect=name))
    if any(
        finding.round == last.id and finding.reason in ("endpoint down", "our fault") for finding in latest
    ):
        start_round(database, one.suspect, draft(one.suspect, "retry", pulse.probing, id=f"{last.id}/retry"))
