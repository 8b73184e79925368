"""The looks of a round. No key is seen here: whoever scores them can only stop asking for the next."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from dyemark.marks import Plan
from dyemark.models.tokenizer import Tokenizer
from dyemark.rounds import Look
from dyemark.suspects import Probing
from dyemark.transcripts import Reply, Transcript
from dyemark_detectors.looks import Collected
from dyemark_detectors.prompts.pools import Pool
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


def is_staged(look: Look) -> bool:
    """Whether it is one of `stages`, and not a probe's single look."""
    return look.id.removeprefix(f"{look.round}/").startswith("look ")


def _mix(queues: Mapping[str, Sequence[str]], rates: Mapping[str, int]) -> list[str]:
    """Each domain's prompts at its rate. Those without a rate follow, in order."""
    rated = [
        ((i + 0.5) / rate, prompt) for name, rate in rates.items() for i, prompt in enumerate(queues[name])
    ]
    rest = [prompt for name, queue in queues.items() if name not in rates for prompt in queue]
    return [prompt for _, prompt in sorted(rated, key=lambda one: one[0])] + rest


Take = Callable[[str, float, Sequence[str], Probing, Callable[[str], int], Sequence[str]], Collected]
"""One look, from its name, threshold, prompts, size and count of tokens, and the looks that it follows."""
Scout = Callable[[Transcript, Sequence[str]], Iterable[str]]
"""From the first look's replies, these domains with the likeliest first."""


def stages(
    take: Take,
    probing: Probing,
    pool: Pool,
    plan: Plan,
    share: float,
    tokenizer: Tokenizer,
    scout: Scout | None,
) -> Iterator[Stage]:
    """Without a scout, every domain gets as many prompts as the others. A verifier runs this too."""
    domains, order = pool.domains, pool.plan(plan.seed, probing.domains)
    queues = {
        name: [one for one in order if domains[one] == name]
        for name in sorted({domains[one] for one in order})
    }
    prompts, ranked = _mix(queues, dict.fromkeys(queues, 1)), tuple(queues)
    replies: list[Reply] = []
    taken: list[str] = []
    count = cache(partial(count_tokens, tokenizer))
    for number in range(1, LOOKS + 1):
        have = sum(count(reply.text) for reply in replies if reply.outcome == "answered")
        if (wanted := (probing.tokens >> (LOOKS - number)) - have) <= 0 or not prompts:
            continue
        brief = {} if taken else {"reply_tokens": min(probing.reply_tokens, SCOUT_REPLY_TOKENS)}
        own = probing.model_copy(update={"tokens": wanted, "domains": ranked, **brief})
        got = take(name := f"look {number}", share / LOOKS, prompts, own, count, taken)
        replies, prompts = replies + got.replies, prompts[len(got.replies) :]
        yield Stage(name, share / LOOKS, got._replace(replies=replies))
        if got.shortfall:
            return
        if not taken and scout and len(queues) > 1:
            ranked = tuple(scout(got.transcript, ranked))
            rates = dict(zip(ranked, _FAVOUR, strict=False))
            prompts = _mix({name: [one for one in prompts if domains[one] == name] for name in ranked}, rates)
        taken.append(name)
