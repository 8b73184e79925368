"""`trace`: ask a suspect afresh, and test every customer's key."""

from functools import partial

from dyemark.errors import InputError
from dyemark.findings import Finding
from dyemark.home import Home
from dyemark.progress import Progress, silent
from dyemark.suspects import Probing
from dyemark_detectors import tracing
from dyemark_detectors.looks import allow_for_missing
from dyemark_detectors.reference import Remembering
from dyemark_detectors.scoring import ONE_OFF_THRESHOLD, rehearse
from dyemark_detectors.watcher import planner, scouting
from dyemark_detectors.weighing import Weigher
from dyemark_gateway.actions import commitments, engines, keys, methods, probes, suspects


def trace(home: Home, name: str, probing: Probing, progress: Progress = silent) -> Finding:
    """It accuses no suspect and raises no alert, so it takes nothing of the suspect's false-alarm budget."""
    one, customers = suspects.get(home, name), keys.of_customers(home)
    if not customers:
        raise InputError("no customer has had a key; set `policy.customer_keys: all`, before a theft")
    reference = Remembering(engines.reference(home)) if probing.method == "residual" else None
    method, tried = methods.for_marks(home, None, list(customers), probing, (), progress, reference)
    assert isinstance(method, Weigher)
    rehearse(method, list({key.spec.shape: key for key in tried}.values()))
    pool, plan = probes.pool_and_plan(home, probing)
    commitments.commit_plan(home, tried, pool, plan)
    scout = (
        partial(scouting.rank, pool=pool, tokenizer=home.tokenizer, reference=reference)
        if reference
        else None
    )
    with probes.by_hand(home, one, probing, False, progress) as visit:
        stages = planner.stages(
            lambda look, _, *rest: visit.look("trace", plan, look, None, *rest),
            visit.round.probing,
            pool,
            plan,
            0.0,
            home.tokenizer,
            scout,
        )
        *before, last = stages
        # A look that a cap cut short brought nothing.
        tested = before[-1] if before and last.collected.shortfall == "budget spent" else last
        commitments.require_undisclosed(home, tried)
        about = visit.about(tested.look)
        del about["origin"]
        named = {key: customers[key] for key in tried}
        finding = tracing.trace(method, tested.collected.transcript, named, ONE_OFF_THRESHOLD, **about)
        return visit.conclude("trace", allow_for_missing(finding, last.collected))
