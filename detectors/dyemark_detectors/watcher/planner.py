"""The looks of a round. No key is seen here: whoever scores them can only stop asking for the next."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from dyemark.marks import Plan
from dyemark.models.tokenizer import Tokenizer
from dyemark.transcripts import Reply
from dyemark_detectors.looks import Collected
from dyemark_detectors.prompts.pools import Pool
from dyemark_detectors.reference import Reference
from dyemark_detectors.visits import Visit
from dyemark_detectors.watcher.scouting import likeness
from dyemark_detectors.windows import count_tokens

LOOKS = 5
"""Each doubles the text so far. The first scouts."""
SCOUT_REPLY_TOKENS = 96

_FAVOUR = (3, 1)
"""Prompts of the likeliest domain, for each of the next. Scouting can be wrong."""


class Stage(NamedTuple):
    """A round after one of its looks."""

    look: str
    threshold: float
    collected: Collected
    """With the replies of the looks before."""


def _mix(queues: Mapping[str, Sequence[str]], rates: Mapping[str, int]) -> list[str]:
    """Each domain's prompts at its rate. Those without a rate follow, in order."""
    rated = [
        ((i + 0.5) / rate, prompt) for name, rate in rates.items() for i, prompt in enumerate(queues[name])
    ]
    rest = [prompt for name, queue in queues.items() if name not in rates for prompt in queue]
    return [prompt for _, prompt in sorted(rated, key=lambda one: one[0])] + rest


def stages(
    visit: Visit,
    pool: Pool,
    plan: Plan,
    method: str,
    share: float,
    tokenizer: Tokenizer,
    reference: Reference | None,
) -> Iterator[Stage]:
    """Without a reference, every domain gets as many prompts as the others."""
    probing, domains = visit.round.probing, {row.prompt: row.domain for row in pool.prompts}
    order = pool.plan(plan.seed, probing.domains)
    queues = {
        name: [one for one in order if domains[one] == name]
        for name in sorted({domains[one] for one in order})
    }
    prompts, rates = _mix(queues, dict.fromkeys(queues, 1)), dict.fromkeys(queues, 1)
    replies: list[Reply] = []
    taken: list[str] = []
    count = partial(count_tokens, tokenizer)
    for number in range(1, LOOKS + 1):
        have = sum(count(reply.text) for reply in replies if reply.outcome == "answered")
        if (wanted := (probing.tokens >> (LOOKS - number)) - have) <= 0 or not prompts:
            continue
        brief = {} if taken else {"reply_tokens": min(probing.reply_tokens, SCOUT_REPLY_TOKENS)}
        own = probing.model_copy(update={"tokens": wanted, "domains": tuple(rates), **brief})
        got = visit.look(name := f"look {number}", method, share / LOOKS, plan, prompts, own, count, taken)
        replies, prompts = replies + got.replies, prompts[len(got.replies) :]
        yield Stage(name, share / LOOKS, got._replace(replies=replies))
        if got.shortfall:
            return
        if not taken and reference and len(queues) > 1:
            alike = likeness(got.transcript, domains, tokenizer, reference)
            ranked = sorted(queues, key=lambda name: -alike.get(name, -1))
            rates = dict(zip(ranked, _FAVOUR, strict=False))
            prompts = _mix({name: [one for one in prompts if domains[one] == name] for name in ranked}, rates)
            found = ", ".join(f"{name} {alike[name]:.2f}" for name in ranked if name in alike)
            visit.note("scouting", f"Likeness to our model: {found}. So {ranked[0]} gets most prompts.")
        taken.append(name)
