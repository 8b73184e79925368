"""Probing for works: sealed ones by the exact test, and the rest against controls."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from dyemark.errors import InputError
from dyemark.findings import Comparison, Finding
from dyemark.home import Home
from dyemark.marks import Plan
from dyemark.models.tokenizer import Tokenizer
from dyemark.progress import Progress, silent
from dyemark.store.commitments import disclosed_keys
from dyemark.store.works import list_works, work_text
from dyemark.suspects import Probing, Suspect
from dyemark_detectors.looks import Collected, allow_for_missing
from dyemark_detectors.visits import Visit
from dyemark_detectors.works import continuations, leanings, recall, sealed
from dyemark_detectors.works.excerpts import Excerpt
from dyemark_detectors.works.selection import THRESHOLD, controls_needed, select
from dyemark_gateway.actions import commitments, seals

_RECITED_BLEU = 0.5
_REFUSED = {
    "verdict": "inconclusive",
    "reason": "refused",
    "detail": "too many passages were refused, filtered or only talked about; try a completion endpoint",
}
_UNLIKE = {
    "verdict": "inconclusive",
    "reason": "controls unlike works",
    "detail": "ours score higher, but differ from the controls even without a model; add like ones",
}


class NothingToProbe(InputError):
    """No work of this kind may be sent yet."""


def _plan(prompts: Sequence[str], seed: str = "") -> Plan:
    return Plan(pool=hashlib.sha256("\0".join(prompts).encode()).hexdigest(), planner=1, seed=seed)


class Sealed:
    """Every published, undisclosed seal is tested, removed or not: a choice could follow their scores."""

    caution = None

    def __init__(self, home: Home, suspect: Suspect, probing: Probing) -> None:
        disclosed, self._home = disclosed_keys(home.database), home
        published = [seal for seal in seals.list_all(home) if seal.published_at and seal.id not in disclosed]
        if not published:
            raise NothingToProbe(
                "no sealed work is published; after publishing one, run `dyemark works publish`"
            )
        self._keys = {seal.id: home.secret.key(seal.spec) for seal in published}
        twins = {seal.id: seal.twins(home.secret) for seal in published}
        self._questions = leanings.questions(twins, home.settings.works.pairs)
        self._probing = continuations.probing(suspect, probing, leanings.REPLY_TOKENS)
        self.calls = [(continuations.prompt(suspect, one.prefix), self._probing) for one in self._questions]

    def take(self, visit: Visit, share: float) -> Finding:
        prompts = [prompt for prompt, _ in self.calls]
        probing = self._probing.model_copy(update={"concurrency": visit.round.probing.concurrency})
        plan = _plan(prompts, str(self._home.settings.works.pairs))
        got = visit.look(sealed.METHOD, plan, sealed.METHOD, share, prompts, probing, logprobs=True)
        commitments.require_undisclosed(self._home, list(self._keys.values()))
        asked = list(zip(self._questions, got.replies, strict=False))
        return allow_for_missing(sealed.judge(asked, self._keys, share, **visit.about(sealed.METHOD)), got)


class Compared:
    def __init__(
        self,
        home: Home,
        suspect: Suspect,
        probing: Probing,
        method: str,
        seed: str = "",
        progress: Progress = silent,
    ) -> None:
        self._home, self._suspect, self._method, self._seed, self._progress = (
            home,
            suspect,
            method,
            seed,
            progress,
        )
        settings = home.settings.works
        if settings.base in (home.settings.model, home.model_source):
            raise InputError("works.base: our served model may know the works; name one that never saw them")
        texts = partial(work_text, home.database)
        self._selection = select(list_works(home.database), texts, seals.places(home), settings, seed)
        if not any(work.role == "protected" for work in self._selection.works.values()):
            raise NothingToProbe(
                f"no protected work is published, unsealed and {settings.passage_tokens} tokens long; "
                "see `dyemark works add`"
            )
        self.caution = _too_few(self._selection.lacking)["detail"] if self._selection.lacking else None
        passages, tokenizer = self._selection.passages, Tokenizer(settings.base)
        self._asked = {
            "passages": passages,
            "cues": [cue for one in passages for cue in recall.cues(one, tokenizer)]
            if method == "works"
            else [],
        }
        self.calls = [
            (continuations.prompt(suspect, one.prefix), self._probing(probing, one))
            for excerpts in self._asked.values()
            for one in excerpts
        ]

    def _probing(self, general: Probing, like: Excerpt) -> Probing:
        return continuations.probing(self._suspect, general, like.rest_tokens)

    def take(self, visit: Visit, share: float = 0.0) -> Finding:
        fields = {"method": self._method, "calibrated": False, "key": "", "threshold": THRESHOLD, "tokens": 0}
        if not self._selection.passages:
            return Finding(**fields | visit.about() | _too_few(self._selection.lacking))
        from dyemark_detectors.works.comparison import compare
        from dyemark_detectors.works.reader import Reader
        from dyemark_detectors.works.shadow import shadow

        settings, works = self._home.settings.works, self._selection.works
        reader = Reader(settings, self._home.database, self._progress)
        fitted = shadow(self._selection.shadow, settings, reader, self._home.shadow_folder, self._progress)
        answers: dict[str, list[tuple[Excerpt, continuations.Continuation]]] = {
            name: [] for name in self._asked
        }
        got, tokens = Collected([]), 0
        for name, excerpts in self._asked.items():
            if excerpts and not got.shortfall:
                prompts = [continuations.prompt(self._suspect, one.prefix) for one in excerpts]
                probing = self._probing(visit.round.probing, excerpts[0])
                got = visit.look(self._method, _plan(prompts, self._seed), name, None, prompts, probing)
                said = continuations.read_all(list(zip(excerpts, got.replies, strict=False)))
                answers[name] = list(zip(excerpts, said, strict=False))
                tokens += sum(reply.completion_tokens for reply in got.replies)
        fields |= compare(self._method, works, answers["passages"], answers["cues"], reader, fitted)
        answered = Counter(works[one.work].role for one, said in answers["passages"] if not said.missing)
        fields |= {"reference": settings.base, "tokens": tokens} | self._verdict(fields, answered)
        return allow_for_missing(Finding(**fields | visit.about("passages")), got)

    def _verdict(self, fields: dict[str, Any], answered: Counter[Any]) -> dict[str, Any]:
        if self._selection.lacking:
            return _too_few(self._selection.lacking)
        sent = Counter(self._selection.works[one.work].role for one in self._selection.passages)
        compared: Comparison | None = fields.get("comparison")
        if not compared or 2 * answered["control"] < sent["control"]:
            return _REFUSED
        if fields["p_value"] <= THRESHOLD:
            # A difference of kind can raise scores a little. It can't make a model recite.
            unlike = compared.unlike and compared.closest[0].bleu < _RECITED_BLEU
            return _UNLIKE if unlike else {"verdict": "detected"}
        # A recitation filter hides just the passages that would have told.
        thin = 2 * answered["protected"] < sent["protected"] or compared.controls < controls_needed(
            len(compared.works)
        )
        return _REFUSED if thin else {"verdict": "not_detected"}


def _too_few(lacking: int) -> dict[str, Any]:
    detail = f"a verdict takes {lacking:,} more controls; add them with `dyemark works add --control`"
    return {"verdict": "inconclusive", "reason": "too few controls", "detail": detail}
