"""A round as it is taken. Its looks, replies, spending and steps are stored once, whatever restarts."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import stamina
from sqlalchemy import Engine
from sqlalchemy.exc import OperationalError

from dyemark.errors import DyemarkError
from dyemark.findings import Finding, now
from dyemark.marks import Plan
from dyemark.progress import Progress, silent
from dyemark.rounds import Look, Round, Step
from dyemark.store.findings import add_finding
from dyemark.store.looks import add_reply, list_replies, spent_if_current, start_look
from dyemark.store.rounds import add_step
from dyemark.suspects import Prices, Probing, Suspect
from dyemark.transcripts import Reply
from dyemark_detectors.looks import Collected, collect, most_tokens

NO_SHARE = Collected(
    [], "budget spent", "its false-alarm budget has nothing left for this look; wait for more to accrue"
)


class Superseded(DyemarkError):
    """The round was ended, or another worker has taken it over."""


class Asker(Protocol):
    suspect: Suspect
    prices: Prices | None

    def ask(self, prompt: str, probing: Probing, logprobs: bool = False) -> Future[Reply]: ...


def finding_id(round: Round, part: str) -> str:
    """A part that is taken twice still has one finding."""
    return hashlib.sha256(f"{round.id}/{part}".encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Visit:
    database: Engine
    round: Round
    client: Asker
    progress: Progress = silent

    def about(self, look: str | None = None) -> dict[str, Any]:
        """For a finding."""
        return {
            "origin": "probe",
            "suspect": self.round.suspect,
            "round": self.round.id,
            "look": look and self.look_id(look),
        }

    def look_id(self, name: str) -> str:
        return f"{self.round.id}/{name}"

    def look(
        self,
        method: str,
        plan: Plan,
        name: str,
        threshold: float | None,
        prompts: Sequence[str],
        probing: Probing,
        count: Callable[[str], int] | None = None,
        follows: Sequence[str] = (),
        logprobs: bool = False,
    ) -> Collected:
        """`threshold` is None for a look that can raise no calibrated alarm."""
        look = Look(
            id=self.look_id(name),
            round=self.round.id,
            method=method,
            threshold=threshold or 0.0,
            plan=plan,
            probing=probing,
            follows=tuple(map(self.look_id, follows)),
        )
        if threshold == 0 or (stored := start_look(self.database, look)) is None:
            return NO_SHARE
        line = _Line(self, stored, logprobs)
        changed = any(
            place >= len(prompts) or one.prompt != prompts[place] for place, one in line.replies.items()
        )
        if changed or stored.threshold != look.threshold:
            raise DyemarkError("its prompts or methods were changed while the round ran; wait for the next")
        return collect(line, prompts, probing, count, self.progress)

    def note(self, name: str, reason: str) -> None:
        add_step(self.database, Step(round=self.round.id, name=name, reason=reason))

    def conclude(self, part: str, finding: Finding) -> Finding:
        return add_finding(self.database, finding.model_copy(update={"id": finding_id(self.round, part)}))


class _Line:
    def __init__(self, visit: Visit, look: Look, logprobs: bool) -> None:
        self._visit, self._look, self._client = visit, look, visit.client
        self.replies = list_replies(visit.database, look.id)
        self.ask = partial(visit.client.ask, probing=look.probing, logprobs=logprobs)
        self._refresh()

    def _money(self, prompt_tokens: int, reply_tokens: int) -> float:
        return self._client.prices.of(prompt_tokens, reply_tokens) if self._client.prices else 0.0

    def _refresh(self) -> None:
        if (spent := spent_if_current(self._visit.database, self._visit.round, now())) is None:
            raise Superseded(f"{self._visit.round.suspect} was paused or removed during the probe")
        self._spent = spent

    def affords(self, prompts: Sequence[str]) -> bool:
        calls = [most_tokens(self._client.suspect, prompt, self._look.probing) for prompt in prompts]
        asked, written = map(sum, zip(*calls, strict=True))
        suspect, money = self._client.suspect, self._spent.money + self._money(asked, written)
        within = suspect.monthly_money is None or money <= suspect.monthly_money
        return within and self._spent.tokens + asked + written <= suspect.monthly_tokens

    # A reply that has been paid for waits for a database that restarts.
    @stamina.retry(on=OperationalError, attempts=None, timeout=300, wait_max=2)
    def keep(self, position: int, reply: Reply) -> None:
        visit, money = self._visit, self._money(reply.prompt_tokens, reply.completion_tokens)
        self.replies[position] = add_reply(
            visit.database, self._look.id, position, reply, visit.round.suspect, money
        )
        self._refresh()
