"""When a suspect is probed: `never`, or a cron line in UTC."""

from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator

from dyemark.findings import now

NEVER = "never"

_NAMED = {"hourly": "0 * * * *", "daily": "0 0 * * *", "weekly": "0 0 * * 1", "monthly": "0 0 1 * *"}
_INSTANT = timedelta(milliseconds=500)


@lru_cache(4096)
def _step(schedule: str, minute: datetime, back: bool) -> datetime:
    """Cached, since the watcher asks for every suspect in every second."""
    from croniter import croniter

    slots = croniter(_NAMED.get(schedule, schedule), minute + _INSTANT)
    return slots.get_prev(datetime) if back else slots.get_next(datetime)


def last_slot(schedule: str, moment: datetime) -> datetime:
    """At or before the moment."""
    return _step(schedule, moment.replace(second=0, microsecond=0), back=True)


def next_slot(schedule: str, moment: datetime) -> datetime:
    """After the moment."""
    return _step(schedule, moment.replace(second=0, microsecond=0), back=False)


def _readable(text: str) -> str:
    if (schedule := " ".join(text.lower().split())) == NEVER:
        return schedule
    try:
        # croniter would also take seconds, and "r" for a minute drawn anew each time.
        fields = _NAMED.get(schedule, schedule).split()
        if len(fields) != 5 or any(field.startswith("r") for field in fields):
            raise ValueError
        last_slot(schedule, next_slot(schedule, now()))
    except ValueError, KeyError, IndexError, TypeError:
        raise ValueError(
            f'not a schedule; write {", ".join(_NAMED)}, {NEVER}, or a cron line such as "30 2 * * 1"'
        ) from None
    return schedule


Schedule = Annotated[str, AfterValidator(_readable)]
