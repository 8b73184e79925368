"""Registering suspects, and probing them."""

import asyncio
from collections.abc import Sequence
from functools import partial

from dyemark.findings import Finding
from dyemark.home import Home
from dyemark.keys import Plan
from dyemark.marks import Record
from dyemark.progress import Progress, silent
from dyemark.settings import Probing
from dyemark.store.findings import add_finding
from dyemark.store.looks import add_reply, list_replies, start_look
from dyemark.store.suspects import add_suspect, get_suspect
from dyemark.suspects import Look, Suspect
from dyemark.transcripts import Exchange
from dyemark_detectors import looks
from dyemark_detectors.prompts.pools import PLANNER_VERSION, SHIPPED, Pool
from dyemark_detectors.scoring import examine
from dyemark_detectors.tokens.lidet import Lidet
from dyemark_detectors.weighing import Weigher
from dyemark_gateway.actions import methods


class Intent(Record):
    """What a probe would send: these prompts in this order, until it has `probing.tokens` tokens."""

    suspect: Suspect
    plan: Plan
    probing: Probing
    prompts: list[str]


def add(home: Home, suspect: Suspect) -> Suspect:
    if suspect.url is None:
        from dyemark_detectors.client import check_provider

        check_provider(suspect)
    add_suspect(home.database, suspect)
    return suspect


def intend(home: Home, name: str, probing: Probing) -> Intent:
    suspect = get_suspect(home.database, name)
    pool = Pool.read(home.path / probing.pool if probing.pool else SHIPPED)
    in_use = home.house_marks()[0].key.id
    seed = next(key.plan.seed for key in home.stored_keys() if key.id == in_use)
    plan = Plan(pool=pool.digest, planner=PLANNER_VERSION, seed=seed)
    return Intent(suspect=suspect, plan=plan, probing=probing, prompts=pool.plan(seed, probing.domains))


def probe(
    home: Home,
    name: str,
    probing: Probing,
    method_name: str | None = None,
    anchors: Sequence[str] = (),
    progress: Progress = silent,
) -> Finding:
    """Take one look at a suspect now."""
    from dyemark_detectors.client import Client

    intent = intend(home, name, probing)
    methods.require_known(method_name, methods.FOR_PROBE, anchors)
    method, keys = methods.choose(home, method_name, home.house_keys(), False, anchors, progress)
    client = Client(intent.suspect, probing)
    if isinstance(method, Lidet):
        prompts, threshold = method.rank(intent.prompts, keys[0]), 0.0
        judge = partial(method.judge, keys=keys, decoys=0)
    else:
        assert isinstance(method, Weigher)
        prompts, threshold = intent.prompts, looks.LOOK_THRESHOLD
        judge = partial(examine, method, keys=keys, threshold=threshold)
        # A reference that does not work must show before the suspect is paid.
        judge([Exchange(prompt="", reply="Ready.")], origin="probe")

    look = Look(suspect=name, method=method.name, threshold=threshold, plan=intent.plan, probing=probing)
    if not start_look(home.database, look, looks.YEARLY_BUDGET):
        return add_finding(
            home.database, looks.allow_for_missing(judge([], origin="probe", suspect=name), "budget spent")
        )
    keep = partial(add_reply, home.database, look.id)
    shortfall = asyncio.run(looks.collect(client.ask, prompts, probing, home.tokenizer, keep, progress))
    replies = list_replies(home.database, look.id)
    transcript = [reply.exchange for reply in replies if reply.outcome == "answered"]
    finding = judge(transcript, origin="probe", suspect=name, look=look.id)
    return add_finding(home.database, looks.allow_for_missing(finding, shortfall, replies))
