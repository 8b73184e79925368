"""Probing a suspect by hand, and showing beforehand what that would send."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from dyemark.errors import InputError
from dyemark.findings import Finding
from dyemark.home import Home
from dyemark.keyring import find_key
from dyemark.marks import Plan, Record
from dyemark.progress import Progress, silent
from dyemark.store.rounds import finish_round, start_round
from dyemark.suspects import Probing, Registered, Suspect
from dyemark_detectors import looks
from dyemark_detectors.prompts.pools import PLANNER_VERSION, SHIPPED, Pool
from dyemark_detectors.scoring import examine, rehearse
from dyemark_detectors.tokens.lidet import Lidet
from dyemark_detectors.visits import Visit
from dyemark_detectors.watcher.agenda import draft
from dyemark_detectors.weighing import Weigher
from dyemark_detectors.windows import count_tokens
from dyemark_gateway.actions import commitments, methods, suspects

if TYPE_CHECKING:
    from dyemark_gateway.actions.work_probes import Compared, Sealed


class Intent(Record):
    """What a probe would send, in order, and about what it would cost."""

    suspect: Suspect
    method: str | None
    prompts: list[str]
    until_tokens: int | None
    """It stops once the replies hold so many."""
    prompt_tokens: int
    reply_tokens: int
    money: float | None
    """None where the prices are not known."""
    caution: str | None


def pool_and_plan(home: Home, probing: Probing, number: int | None = None) -> tuple[Pool, Plan]:
    """The seed is the one committed with the house key. Each scheduled round's `number` varies it."""
    pool = Pool.read(home.path / probing.pool if probing.pool else SHIPPED)
    seed = find_key(home.stored_keys(derivable=False), home.house_marks()[0].key.id).plan.seed
    return pool, Plan(
        pool=pool.digest, planner=PLANNER_VERSION, seed=seed if number is None else f"{seed}/{number}"
    )


def _works_part(
    home: Home, suspect: Suspect, probing: Probing, method: str, progress: Progress
) -> Sealed | Compared:
    from dyemark_gateway.actions import work_probes

    if method == "sealed":
        return work_probes.Sealed(home, suspect, probing)
    return work_probes.Compared(home, suspect, probing, method, progress=progress)


def intend(home: Home, name: str, probing: Probing, method: str | None = None) -> Intent:
    from dyemark_detectors.client import prices

    methods.require_known(method, methods.FOR_PROBE)
    suspect, until, caution = suspects.get(home, name).suspect, None, None
    if method == "lidet":
        raise InputError("lidet's order of prompts needs its anchors' replies; leave out --method")
    if method is None or method in methods.EXACT:
        pool, plan = pool_and_plan(home, probing)
        prompts, until = pool.plan(plan.seed, probing.domains), probing.tokens
        billed = [(prompt, probing) for prompt in prompts[: -(-until // probing.reply_tokens)]]
    else:
        part = _works_part(home, suspect, probing, method, silent)
        billed, caution = part.calls, part.caution
        prompts = [prompt for prompt, _ in billed]
    asked, written = (sum(looks.most_tokens(suspect, *call)[side] for call in billed) for side in (0, 1))
    money = known.of(asked, written) if (known := prices(suspect)) else None
    return Intent(
        suspect=suspect,
        method=method,
        prompts=prompts,
        until_tokens=until,
        prompt_tokens=asked,
        reply_tokens=written,
        money=money,
        caution=caution,
    )


@contextmanager
def by_hand(
    home: Home, one: Registered, probing: Probing, calibrated: bool, progress: Progress
) -> Iterator[Visit]:
    client = suspects.connect(home, one.suspect, one.source)
    wanted = draft(one.suspect, "hand", probing, **({} if calibrated else {"share": 0.0}))
    started = start_round(home.database, one.suspect, wanted)
    assert started
    try:
        yield Visit(home.database, started, client, progress)
    finally:
        finish_round(home.database, started.id)


def probe(
    home: Home,
    name: str,
    probing: Probing,
    method_name: str | None = None,
    anchors: Sequence[str] = (),
    progress: Progress = silent,
) -> Finding:
    """Take one look at a suspect now."""
    methods.require_known(method_name, methods.FOR_PROBE, anchors)
    one = suspects.get(home, name)
    if method_name in (*methods.FOR_WORKS, "sealed"):
        part = _works_part(home, one.suspect, probing, str(method_name), progress)
        with by_hand(home, one, probing, method_name == "sealed", progress) as visit:
            return visit.conclude("probe", part.take(visit, visit.round.share))
    pool, plan = pool_and_plan(home, probing)
    prompts = pool.plan(plan.seed, probing.domains)
    method, keys = methods.for_marks(home, method_name, home.house_keys(), probing, anchors, progress)
    judge: Callable[..., Finding]
    if isinstance(method, Lidet):
        prompts, judge = method.rank(prompts, keys[0]), partial(method.judge, keys=keys, decoys=0)
    else:
        assert isinstance(method, Weigher)
        judge = partial(examine, method, keys=keys)
        rehearse(method, keys)
        commitments.commit_plan(home, keys, pool, plan)
    with by_hand(home, one, probing, isinstance(method, Weigher), progress) as visit:
        share = visit.round.share if isinstance(method, Weigher) else None
        got = visit.look(
            method.name,
            plan,
            "look",
            share,
            prompts,
            visit.round.probing,
            partial(count_tokens, home.tokenizer),
        )
        commitments.require_undisclosed(home, keys)
        finding = judge(
            got.transcript, **visit.about("look"), **({} if share is None else {"threshold": share})
        )
        return visit.conclude("probe", looks.allow_for_missing(finding, got))
