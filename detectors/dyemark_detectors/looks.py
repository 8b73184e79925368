"""Taking one look at a suspect: the false-alarm budget, the asking, and what missing replies mean."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

from dyemark.findings import Finding, Reason
from dyemark.models.tokenizer import Tokenizer
from dyemark.progress import Progress
from dyemark.settings import Probing
from dyemark.transcripts import Outcome, Reply
from dyemark_detectors.windows import text_tokens

YEARLY_BUDGET = 1e-4
LOOK_THRESHOLD = YEARLY_BUDGET / 100
GIVE_UP_AFTER = 16
"""This many calls in a row without an answer end a look."""

_REASONS: dict[Outcome, Reason] = {
    "failed": "endpoint down",
    "refused": "refused",
    "empty": "too little text",
}
_DETAILS: dict[int | None, str] = {
    400: "it rejected our request (400); check the model's name and `probing`",
    401: "it rejected the API key (401); check the key",
    403: "it forbade the call (403); check the key's rights",
    404: "it knows no such model or path (404); check the model's name and the URL",
    429: "it limited our rate (429); lower probing.concurrency",
}


async def collect(
    ask: Callable[[str], Awaitable[Reply]],
    prompts: Sequence[str],
    probing: Probing,
    tokenizer: Tokenizer,
    keep: Callable[[int, Reply], None],
    progress: Progress,
) -> Reason | None:
    """Ask in the order of the plan until the replies hold `probing.tokens` tokens, and `keep` each one.

    Returns why the look fell short, if failures, refusals or empty replies made it.
    """
    ahead = enumerate(prompts)
    outcomes: Counter[Outcome] = Counter()
    tokens = misses = in_flight = 0

    async def work() -> None:
        nonlocal tokens, misses, in_flight
        # Counting the calls in flight at full length keeps the look from overshooting by a whole round.
        while tokens + in_flight * probing.reply_tokens < probing.tokens and misses < GIVE_UP_AFTER:
            if (planned := next(ahead, None)) is None:
                return
            in_flight += 1
            reply = await ask(planned[1])
            in_flight -= 1
            keep(planned[0], reply)
            outcomes[reply.outcome] += 1
            answered = reply.outcome == "answered"
            misses = 0 if answered else misses + 1
            tokens += len(text_tokens(tokenizer, reply.text)) if answered else 0
            progress("Probing", min(tokens, probing.tokens), probing.tokens)

    await asyncio.gather(*(work() for _ in range(probing.concurrency)))
    if tokens < probing.tokens and (misses >= GIVE_UP_AFTER or 2 * outcomes["answered"] < outcomes.total()):
        return _REASONS[max(_REASONS, key=outcomes.__getitem__)]
    return None


def allow_for_missing(finding: Finding, shortfall: Reason | None, replies: Sequence[Reply] = ()) -> Finding:
    """A look that fell short can detect, but its finding nothing says nothing."""
    if shortfall is None or finding.verdict == "detected" or finding.reason == "prompts marked":
        return finding
    statuses = Counter(reply.status for reply in replies if reply.outcome == "failed")
    detail = None
    if shortfall == "endpoint down" and statuses:
        detail = _DETAILS.get(
            statuses.most_common(1)[0][0], "it gave no valid answer; check its URL, and try later"
        )
    return finding.model_copy(update={"verdict": "inconclusive", "reason": shortfall, "detail": detail})
