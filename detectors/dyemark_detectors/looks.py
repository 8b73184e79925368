"""Taking one look at a suspect: the asking, and what missing replies mean."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple, Protocol

from dyemark.findings import Finding, Reason
from dyemark.progress import Progress, silent
from dyemark.suspects import Probing, Suspect
from dyemark.transcripts import Exchange, Outcome, Reply

GIVE_UP_AFTER = 16
"""This many calls in a row without an answer end a look. A failure, which has been retried, counts four."""

_MISSES: dict[Outcome, int] = {"failed": 4, "refused": 1, "empty": 1}
_REASONS: dict[Outcome, Reason] = {
    "failed": "endpoint down",
    "refused": "refused",
    "empty": "too little text",
}


class Line(Protocol):
    """To one suspect, for one look. It holds the replies that the look already has."""

    replies: dict[int, Reply]

    def affords(self, prompts: Sequence[str]) -> bool:
        """Whether the caps allow for all these calls."""

    def ask(self, prompt: str) -> Future[Reply]: ...

    def keep(self, position: int, reply: Reply) -> None: ...


class Collected(NamedTuple):
    replies: list[Reply]
    """For the first so many prompts of the plan."""
    shortfall: Reason | None = None
    detail: str | None = None

    @property
    def transcript(self) -> list[Exchange]:
        return [reply.exchange for reply in self.replies if reply.outcome == "answered"]


def estimate(text: str) -> int:
    """Tokens, on the high side, under a tokenizer that we don't know."""
    return len(text.encode()) // 3 + 8


def most_tokens(suspect: Suspect, prompt: str, probing: Probing) -> tuple[int, int]:
    """That one call can be billed for: of the prompt, and of the reply."""
    return estimate(prompt), probing.reply_tokens + suspect.reasoning_tokens


def collect(
    line: Line,
    prompts: Sequence[str],
    probing: Probing,
    count: Callable[[str], int] | None = None,
    progress: Progress = silent,
) -> Collected:
    """Ask in the order of the plan until the replies `count` to `probing.tokens`; without `count`, ask all.

    The result is the shortest such run of the plan, however calls overtake each other or are resumed. A look
    that a cap cuts short brings nothing: what is left of a cap depends on earlier scores, and so on the key.
    """
    sizes = {position: _size(reply, count) for position, reply in line.replies.items()}
    goal, most = (probing.tokens, probing.reply_tokens) if count else (len(prompts), 1)
    flying: dict[Future[Reply], int] = {}
    settled = ahead = amount = misses = 0
    received = sum(sizes.values())
    try:
        while True:
            while settled in sizes and amount < goal and misses < GIVE_UP_AFTER:
                outcome = line.replies[settled].outcome
                misses = 0 if outcome == "answered" else misses + _MISSES[outcome]
                amount, settled = amount + sizes[settled], settled + 1
            progress("Probing", min(amount, goal), goal)
            ahead = max(ahead, settled)
            going = amount < goal and misses < GIVE_UP_AFTER and settled < len(prompts)
            # Calls in flight count at full length, so none is made that may not be needed.
            while (
                going
                and len(flying) < probing.concurrency
                and (ahead == settled or received + len(flying) * most < goal)
                and ahead < min(len(prompts), settled + 4 * probing.concurrency)
            ):
                if ahead not in sizes:
                    if not line.affords([prompts[position] for position in (*flying.values(), ahead)]):
                        break
                    flying[line.ask(prompts[ahead])] = ahead
                ahead += 1
            if not flying:
                return (
                    _SPENT
                    if going
                    else _ended(
                        [line.replies[i] for i in range(settled)], misses, amount >= goal and bool(count)
                    )
                )
            for future in wait(flying, return_when=FIRST_COMPLETED).done:
                position = flying.pop(future)
                line.keep(position, future.result())
                sizes[position] = _size(line.replies[position], count)
                received += sizes[position]
    finally:
        for future in flying:
            future.cancel()


_SPENT = Collected(
    [], "budget spent", "its monthly cap on tokens or money does not allow for this look; raise it"
)


def _size(reply: Reply, count: Callable[[str], int] | None) -> int:
    return 1 if count is None else count(reply.text) if reply.outcome == "answered" else 0


def _ended(replies: list[Reply], misses: int, filled: bool) -> Collected:
    outcomes = Counter(reply.outcome for reply in replies)
    texts = [reply.text for reply in replies if reply.outcome == "answered"]
    if len(texts) >= 4 and 2 * len({*texts}) < len(texts):
        return Collected(replies, "refused", "it gave most prompts the same reply; check the account")
    if filled or (misses < GIVE_UP_AFTER and 2 * outcomes["answered"] >= len(replies)):
        return Collected(replies)
    worst = max(_REASONS, key=lambda outcome: outcomes[outcome] * _MISSES[outcome])
    faults = Counter(reply.fault for reply in replies if reply.outcome == worst)
    return Collected(replies, _REASONS[worst], faults.most_common(1)[0][0])


def allow_for_missing(finding: Finding, collected: Collected) -> Finding:
    """A look that fell short can detect, but its finding nothing says nothing."""
    if collected.shortfall is None or finding.verdict == "detected" or finding.reason == "prompts marked":
        return finding
    update = {"verdict": "inconclusive", "reason": collected.shortfall, "detail": collected.detail}
    return finding.model_copy(update=update)
