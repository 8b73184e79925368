"""Taking scheduled rounds without waiting for them."""

from datetime import timedelta

from dyemark.findings import Finding, now
from dyemark.home import Home
from dyemark.rounds import Round
from dyemark.store.findings import get_finding
from dyemark.store.rounds import finish_round, start_round
from dyemark_detectors.visits import finding_id
from dyemark_detectors.watcher import agenda
from dyemark_gateway.actions import rounds, suspects


def scheduled_round(home: Home, name: str, ahead: timedelta) -> tuple[Round, Finding]:
    one = suspects.get(home, name)
    [draft] = agenda.due(one, home.settings.probing, 0, now() + ahead)
    round = start_round(home.database, one.suspect, draft)
    rounds.take_part(home, round, "marks")
    finish_round(home.database, round.id)
    return round, get_finding(home.database, finding_id(round, "marks"))
