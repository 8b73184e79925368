"""Choosing a round's prompts again, by the planner's own code, from what its looks stored."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import islice, pairwise

from dyemark.bundles import POOL, Bundle
from dyemark.cases import Case
from dyemark.models.tokenizer import Tokenizer
from dyemark.suspects import Probing
from dyemark.transcripts import Exchange, Reply, Transcript
from dyemark_detectors.looks import Collected, collect
from dyemark_detectors.prompts.pools import PLANNER_VERSION, Pool
from dyemark_detectors.reference import Reference
from dyemark_detectors.verifying.results import Mismatch, Unchecked
from dyemark_detectors.watcher import planner, scouting
from dyemark_detectors.windows import count_tokens

_NEAR_TIE = 0.02
"""Of likeness. The reference's arithmetic differs a little between machines."""


class _Stored:
    """A line to a suspect that has nothing more to say."""

    def __init__(self, replies: dict[int, Reply]) -> None:
        self.replies = replies

    def affords(self, prompts: Sequence[str]) -> bool:
        return False

    def ask(self, prompt: str) -> Future[Reply]:
        raise AssertionError("nothing is afforded")

    def keep(self, position: int, reply: Reply) -> None:
        self.replies[position] = reply


class Replay:
    def __init__(self, bundle: Bundle, case: Case) -> None:
        self._bundle, self._case = bundle, case
        self._taken = 0

    def take(
        self, prompts: Sequence[str], probing: Probing, count: Callable[[str], int] | None = None
    ) -> Collected:
        """The next look."""
        look, replies = self._case.looks[self._taken], dict(self._bundle.replies(self._taken, Reply))
        self._taken += 1
        for place, reply in replies.items():
            if place >= len(prompts) or reply.prompt != prompts[place]:
                raise Mismatch(f"a prompt outside the plan: that of reply {place} in {look.id}")
        if count and look.probing != probing:
            raise Mismatch(f"a changed reply or plan: what came before calls for another {look.id}")
        got = collect(_Stored(replies), prompts, probing, count)
        finding, last = self._case.finding, self._taken == len(self._case.looks)
        cut_short = last and (finding.verdict, finding.reason) == ("inconclusive", "budget spent")
        if got.shortfall == "budget spent" and not cut_short:
            missing = next(place for place in range(len(replies) + 1) if place not in replies)
            raise Mismatch(f"a dropped reply: the plan calls for reply {missing} in {look.id}")
        return got

    def marks(self, tokenizer: Tokenizer, reference: Reference | None) -> list[Exchange]:
        """The replies that the plan leads to."""
        round, looks = self._case.round, self._case.looks
        try:
            pool, plan = Pool.parse(self._bundle.read(POOL)), looks[0].plan
        except ValueError:
            raise Mismatch(f"a prompt outside the plan: {POOL} is no pool") from None
        if plan.planner != PLANNER_VERSION:
            raise Unchecked(f"its planner is version {plan.planner}; use the dyemark that made the bundle")
        if not round or pool.digest != plan.pool or any(look.plan != plan for look in looks):
            raise Mismatch("a prompt outside the plan: the pool is not the one that the plan names")
        if plan.seed != plan.unnumbered.seed + f"/{round.number}" * (round.cause == "schedule"):
            raise Mismatch("a prompt outside the plan: its seed is not this round's")
        if not planner.is_staged(looks[0]):
            prompts = pool.plan(plan.seed, round.probing.domains)
            return self.take(prompts, round.probing, partial(count_tokens, tokenizer)).transcript

        def scout(transcript: Transcript, names: Sequence[str]) -> Sequence[str]:
            claimed = looks[1].probing.domains
            alike = scouting.rank(transcript, names, pool, tokenizer, reference) if reference else {}
            values = [alike.get(name, 0.0) for name in claimed]
            if sorted(claimed) != sorted(names) or any(b > a + _NEAR_TIE for a, b in pairwise(values)):
                raise Mismatch("a prompt outside the plan: scouting ranks the domains otherwise")
            return claimed

        stages = planner.stages(
            lambda _, __, prompts, probing, count, ___: self.take(prompts, probing, count),
            round.probing,
            pool,
            plan,
            round.share,
            tokenizer,
            scout if round.probing.method == "residual" else None,
        )
        taken = list(islice(stages, len(looks)))
        if len(taken) < len(looks):
            raise Mismatch(f"a prompt outside the plan: it ends before {looks[-1].id}")
        return taken[-1].collected.transcript
