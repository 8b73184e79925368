"""Is this the threshold that was fixed before any reply was seen?"""

import math

from dyemark.cases import Case
from dyemark.rounds import largest_share
from dyemark.suspects import FALSE_ALARMS, MOST_FALSE_ALARMS
from dyemark_detectors.scoring import ONE_OFF_THRESHOLD
from dyemark_detectors.verifying.results import Mismatch, Unchecked
from dyemark_detectors.watcher import planner


def threshold(case: Case) -> str:
    finding, round = case.finding, case.round
    changed = Mismatch(f"a changed threshold: {finding.threshold:g} is not the one that was fixed beforehand")
    if finding.origin != "probe":
        if finding.threshold != ONE_OFF_THRESHOLD:
            raise changed
        return f"{finding.threshold:g} is that of every {finding.origin}"
    if not round or not case.looks or case.looks[-1].threshold != finding.threshold:
        raise changed
    looks = planner.LOOKS if planner.is_staged(case.looks[0]) else 1
    # Marks and sealed works halve a round's share where both are tested.
    if not any(math.isclose(finding.threshold, round.share / parts / looks) for parts in (1, 2)):
        raise changed
    if not 0 < round.share <= largest_share(round.cause, MOST_FALSE_ALARMS):
        raise changed
    usual = finding.threshold * largest_share(round.cause, FALSE_ALARMS) / round.share
    if finding.verdict == "detected" and (finding.p_value or 0) > usual:
        raise Unchecked(
            f"a changed threshold, or a budget looser than the default, under which it would be {usual:.3g} "
            "and nothing detected; ask for the operator's settings of that day"
        )
    return f"{finding.threshold:.3g} is this look's part of the round's {round.share:.3g}"
