"""A student's replies, as `probe` and the watcher would collect them. It is sampled directly."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from benchmarks.zoo import harvests, students
from benchmarks.zoo.keeping import kept
from benchmarks.zoo.recipes import Recipe
from dyemark.findings import now
from dyemark.marks import Plan
from dyemark.models.batch import MAX_ROWS
from dyemark.models.decoding import Sampling
from dyemark.suspects import Probing
from dyemark.transcripts import Exchange, Reply
from dyemark_detectors.looks import Collected
from dyemark_detectors.prompts.pools import PLANNER_VERSION, Pool
from dyemark_detectors.reference import Remembering
from dyemark_detectors.watcher import planner, scouting


class Probed:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._student = recipe, cache(partial(students.student, recipe))
        self._pool, self._probing = Pool.read(), Probing(tokens=recipe.probe_tokens)
        self._plan = Plan(pool=self._pool.digest, planner=PLANNER_VERSION, seed=self._pool.digest[:32])
        self.reference = Remembering(harvests.reference())

    def look(self, name: str, prompts: Sequence[str], probing: Probing | None = None) -> list[Exchange]:
        """No more than `probing.tokens`. The student is loaded only if they are not kept yet."""
        own = probing or self._probing

        def ask() -> list[dict[str, str]]:
            taken: list[Exchange] = []
            while (lacking := own.tokens - harvests.size(taken)) > 0 and len(taken) < len(prompts):
                batch = prompts[len(taken) :][: min(MAX_ROWS, lacking // own.reply_tokens + 2)]
                said = self._student()(batch, Sampling(own.reply_tokens, own.temperature))
                taken += [Exchange(prompt=p, reply=text) for p, text in zip(batch, said, strict=True)]
            return [one.model_dump() for one in harvests.first(taken, own.tokens)]

        return [Exchange(**one) for one in kept(name.replace(" ", ""), self._recipe, ask)]

    def elsewhere(self) -> list[Exchange]:
        """One look, with the pool's prompts of every domain but the harvest's."""
        others = sorted({*self._pool.domains.values()} - {self._recipe.harvest.domain})
        return self.look("elsewhere", self._pool.plan(self._plan.seed, others))

    def round(self, share: float) -> Iterator[planner.Stage]:
        """The planner is not told the harvest's domain, and scouts for it."""
        tokenizer = harvests.teacher().tokenizer
        scout = partial(scouting.rank, pool=self._pool, tokenizer=tokenizer, reference=self.reference)
        return planner.stages(self._take, self._probing, self._pool, self._plan, share, tokenizer, scout)

    def _take(self, name: str, _: float, prompts: Sequence[str], probing: Probing, *__: object) -> Collected:
        fields = {"outcome": "answered", "raw": "", "asked_at": now(), "answered_at": now()}
        return Collected(
            [Reply(prompt=e.prompt, text=e.reply, **fields) for e in self.look(name, prompts, probing)]
        )
