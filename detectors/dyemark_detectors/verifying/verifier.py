"""The checks of a bundle, in the order in which each builds on those before."""

import math
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from cryptography.x509 import Certificate

from dyemark import bundles
from dyemark.bundles import Bundle
from dyemark.cases import Case
from dyemark.commitments import Disclosure
from dyemark.errors import InputError
from dyemark.keys import Key
from dyemark.marks import SealSpec
from dyemark.models.tokenizer import Tokenizer
from dyemark.progress import Progress, silent
from dyemark.transcripts import Exchange, Reply, digest
from dyemark_detectors.methods import ExactMethod, Weights
from dyemark_detectors.reference import LocalReference, Reference, Remembering
from dyemark_detectors.scoring import LEVELS, Score, prompts_marked, score_settled, settle
from dyemark_detectors.tokens.weights import TokenWeights
from dyemark_detectors.verifying import promises, replay, thresholds
from dyemark_detectors.verifying.results import Check, Mismatch, Unchecked, Verification
from dyemark_detectors.weighing import Weigher

_MOST_DISTANCE = 0.1
"""Between two sets of weights, relative to their length. An engine's arithmetic is coarser than ours."""
_MOST_NAMED = 5


class Verifier:
    def __init__(
        self,
        bundle: Bundle,
        disclosures: Sequence[Disclosure],
        reference: str | None = None,
        authorities: Sequence[Certificate] = (),
        signer: str | None = None,
        progress: Progress = silent,
    ) -> None:
        self._bundle, self._case = bundle, bundle.parse(bundles.CASE, Case)
        self._disclosed = {one.spec.id: one for one in disclosures}
        self._source, self._authorities, self._progress = reference, authorities, progress
        self._signers = {one.signer for one in disclosures} | ({signer.lower()} if signer else set())
        self._sealed = any(isinstance(key.spec, SealSpec) for key in self._case.keys)
        self._checks: dict[str, Check] = {}
        self._figures: dict[str, float] = {}
        self._transcript: list[Exchange] = []
        self._leanings: list[Weights] = []

    def run(self) -> Verification:
        case, finding = self._case, self._case.finding
        self._check("signature", self._signature)
        self._check("files", self._files)
        if finding.calibrated:
            self._check("commitment", partial(promises.commitments, case, self._disclosed))
            self._check("timestamps", partial(promises.dates, case, self._authorities))
            self._check("threshold", partial(thresholds.threshold, case))
            self._check("plan", self._plan, *["commitment"] * self._sealed)
            self._check("replies", self._replies, *["plan"] * bool(case.looks))
            self._check("p-value", self._p_value, "commitment")
            self._check("weights", self._weights, "p-value", "replies")
        else:
            detail = f"{finding.method} is uncalibrated, so there is no exact test to repeat"
            self._checks["p-value"] = Check(name="p-value", outcome="not checked", detail=detail)
        outcomes = {name: one.outcome for name, one in self._checks.items()}
        essential = {outcomes.get(name) for name in ("threshold", "replies", "p-value")}
        return Verification(
            verified="failed" not in outcomes.values() and essential == {"passed"},
            weights_on_trust=outcomes.get("weights") != "passed",
            checks=tuple(self._checks.values()),
            **finding.model_dump(include={"id", "verdict", "threshold"}),
            **self._figures,
        )

    def _check(self, name: str, run: Callable[[], str], *needs: str) -> None:
        try:
            if unmet := [one for one in needs if self._checks[one].outcome != "passed"]:
                raise Unchecked(f"it needs the check of the {unmet[0]}")
            self._checks[name] = Check(name=name, outcome="passed", detail=run())
        except Unchecked as cause:
            self._checks[name] = Check(name=name, outcome="not checked", detail=str(cause))
        except Mismatch as cause:
            self._checks[name] = Check(name=name, outcome="failed", detail=str(cause))

    @cached_property
    def _keys(self) -> list[Key]:
        return [self._disclosed[key.spec.id].key for key in self._case.keys]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """The reference's own where there is one: the fingerprint covers neither merges nor the frame."""
        wanted = {key.spec.tokenizer for key in self._case.keys}
        if self._source:
            if wanted - {(own := Tokenizer(self._source)).fingerprint}:
                raise InputError(
                    f"{self._source} has another tokenizer than the key; give the finding's reference"
                )
            return own
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "tokenizer.json").write_bytes(self._bundle.read(bundles.TOKENIZER))
            try:
                tokenizer = Tokenizer(folder)
            except InputError:
                raise Mismatch("the tokenizer does not load") from None
        if wanted - {tokenizer.fingerprint}:
            raise Mismatch("the tokenizer is not the one that the key was made for")
        return tokenizer

    @cached_property
    def _model(self) -> LocalReference | None:
        return LocalReference(self._source, self._tokenizer) if self._source else None

    @cached_property
    def _reference(self) -> Reference | None:
        return self._model and Remembering(self._model)

    def _signature(self) -> str:
        signer = self._bundle.manifest.signer
        if not self._bundle.is_signed():
            raise Mismatch("the manifest was changed after it was signed")
        if self._signers - {signer}:
            raise Mismatch(
                f"it was signed by {signer[:64]}, who is not the signer that was given or disclosed"
            )
        return f"by {signer}" + ("" if self._signers else ". Compare with the operator's, or give --signer")

    def _files(self) -> str:
        kinds = {"replies": "reply", "weights": "weights"}
        found = [
            f"{how} {kinds.get(name.partition('/')[0], 'file')}: {name}"
            for name, how in self._bundle.differences()
        ]
        if found:
            more = f"; and {len(found) - _MOST_NAMED:,} more" * (len(found) > _MOST_NAMED)
            raise Mismatch("; ".join(found[:_MOST_NAMED]) + more)
        return f"{len(self._bundle.manifest.files):,} have the manifest's hashes"

    def _plan(self) -> str:
        case = self._case
        if not case.looks:
            raise Unchecked(
                "there was none: whoever made the transcript chose its prompts, and may have had the key"
            )
        if self._sealed:
            from dyemark_detectors.verifying import seals

            self._transcript, self._leanings = seals.replay(self._bundle, case, self._disclosed)
            return "every prompt follows from the twins"
        promises.require_plan(case)
        self._transcript = replay.Replay(self._bundle, case).marks(self._tokenizer, self._reference)
        later = any(key.plan != case.looks[0].plan.unnumbered for key in case.keys)
        scouted = len(case.looks) > 1 and case.finding.reference and not self._source
        return (
            "every prompt follows from the pool and the seed"
            + ", which were committed later than the key" * later
            + "; scouting's order of the domains is taken on trust" * bool(scouted)
        )

    def _replies(self) -> str:
        case, finding = self._case, self._case.finding
        asked = (
            (case.round.suspect, case.round.id, case.looks[-1].id)
            if case.round and case.looks
            else (None,) * 3
        )
        if (finding.suspect, finding.round, finding.look) != asked:
            raise Mismatch("the finding names another suspect or look than the one that was asked")
        if not case.looks:
            self._transcript = [one for _, one in self._bundle.replies(0, Exchange)]
        if digest(self._transcript) != case.transcript:
            raise Mismatch("a changed, added or dropped reply: these are not the ones that were weighed")
        ended = [one.answered_at for n in range(len(case.looks)) for _, one in self._bundle.replies(n, Reply)]
        for given in self._disclosed.values():
            if given.disclosed_at < max(ended, default=case.finding.created_at):
                raise Mismatch(
                    f"some are younger than the disclosure of {given.spec.id}, so could be planted"
                )
        return f"{len(self._transcript):,} were weighed; who wrote them is the operator's word"

    @cached_property
    def _stored(self) -> list[Weights]:
        layers = []
        for number, key in enumerate(self._keys):
            data = bundles.masked(self._bundle.read(bundles.weights_file(number)), key, self._case.finding.id)
            try:
                layers.append(one := Weights.unpack(key.spec, data))
            except ValueError:
                raise Mismatch("changed weights: they are cut short") from None
            # A cell that came twice would count one bit as two, and p would be too small.
            cells = one.cells
            if len(np.unique(cells)) < len(cells) or (one.contexts.any() and not key.spec.contextual):
                raise Mismatch(
                    "changed weights: a cell is listed twice, or with a context that it can't have"
                )
            whole = np.array_equal(one.tokens, np.arange(len(cells))) and len(cells) >= (
                key.spec.coordinates or 0
            )
            if (one.values < -LEVELS).any() or (key.spec.steers and not whole):
                raise Mismatch("changed weights: they are not what a method gives")
        return layers

    def _tests[T](self, layers: Sequence[T]) -> list[Sequence[T]]:
        """The layers are tested together; or in a trace, each customer's alone."""
        return [[one] for one in layers] if self._case.finding.origin == "trace" else [layers]

    def _scores(self, weights: Sequence[Weights], keys: Sequence[Key]) -> list[Score]:
        tests = zip(self._tests(weights), self._tests(keys), strict=True)
        tried = self._case.finding.keys_tried if self._case.finding.origin == "trace" else 1
        return [score_settled(own, [theirs])[0].among(tried or 1) for own, theirs in tests]

    def _p_value(self) -> str:
        finding = self._case.finding
        if not self._keys or len({key.seed for key in self._keys}) < len(self._keys):
            raise Mismatch("another key: the finding has none, or one twice")
        found = self._scores(self._stored, self._keys)
        self._figures |= {"p_value": found[0].p_value, "log10_p": found[0].log10_p}
        best, named = found[0], finding.customers
        if not _close(finding.log10_p, best.log10_p) or not _close(finding.z, best.z):
            raise Mismatch(
                f"changed weights or p: log10 p is {best.log10_p:.3f}, and the finding says {finding.log10_p}"
            )
        if not math.isclose(finding.p_value or 0, best.p_value, rel_tol=1e-4):
            raise Mismatch("the finding's p_value is not its log10_p")
        if finding.origin == "trace" or named:
            same = [one.key for one in named] == [key.spec.id for key in self._keys] and len(found) == len(
                named
            )
            if not same or not all(_close(a.log10_p, b.log10_p) for a, b in zip(named, found, strict=True)):
                raise Mismatch("the finding names other customers than its keys and weights give")
        fitting = {"detected" if one.p_value <= finding.threshold else "not_detected" for one in found}
        if finding.verdict != "inconclusive" and (fitting != {finding.verdict} or finding.reason):
            raise Mismatch(
                f"a changed threshold or verdict: p is {best.p_value:.3g}, which is not {finding.verdict}"
            )
        return f"log10 p is {best.log10_p:.3f}, as the finding says"

    def _weigh(self, *methods: ExactMethod, keys: Sequence[Key]) -> list[Weights]:
        """The replies' weights, once the prompts and the amount of text are found as the finding says."""
        finding, weigher = self._case.finding, Weigher(self._tokenizer, *methods, progress=self._progress)
        [weighing] = weigher.weigh(self._transcript, [key.spec for key in keys])
        if weighing.tokens != finding.tokens:
            raise Mismatch(
                f"the replies hold {weighing.tokens:,} tokens, and the finding says {finding.tokens:,}"
            )
        if finding.verdict == "detected" and self._prompts_marked(weighing.prompts, keys):
            raise Mismatch("the prompts carry the mark themselves, so nothing may be called detected")
        return list(weighing.replies)

    def _prompts_marked(self, weights: Sequence[Weights], keys: Sequence[Key]) -> bool:
        tests = zip(self._tests(weights), self._tests(keys), strict=True)
        return any(prompts_marked(*test, self._case.finding.threshold) for test in tests)

    def _settled(self, weights: Sequence[Weights]) -> list[Weights]:
        return [one for test in self._tests(weights) for one in settle(test)]

    def _best(self, weights: Sequence[Weights], keys: Sequence[Key]) -> Score:
        return min(self._scores(self._settled(weights), keys))

    def _weights(self) -> str:
        finding, names = self._case.finding, self._case.finding.method.split("+")
        if self._sealed:
            return self._same(self._leanings)
        counting = TokenWeights(self._tokenizer)
        if names == ["counts"] and not any(key.spec.steers for key in self._keys):
            said = self._same(self._settled(self._weigh(counting, keys=self._keys)))
            if not self._source:
                raise Unchecked(
                    f"{said}, under a tokenizer that is taken on trust; give the model as --reference"
                )
            return said
        if not self._model:
            raise Unchecked(f"they are taken on trust; give the model as --reference{self._counts(counting)}")
        methods: list[ExactMethod] = [
            counting if "counts" in names else TokenWeights(self._tokenizer, self._reference)
        ]
        if any(key.spec.steers for key in self._keys):
            from dyemark_detectors.signatures.gradient import GradientWeights

            methods.append(GradientWeights(self._model.name, self._model.model))
        ours = self._weigh(*methods, keys=self._keys)
        found, distance = self._best(ours, self._keys), _distance(self._settled(ours), self._stored)
        self._figures["reference_log10_p"] = found.log10_p
        if distance > _MOST_DISTANCE or (finding.verdict == "detected" and found.p_value > finding.threshold):
            raise Mismatch(
                f"changed weights, or another reference: {self._source} gives weights that differ by "
                f"{distance:.0%}, and log10 p {found.log10_p:.3f}"
            )
        return f"{self._source} gives the same within {distance:.1%}, and log10 p {found.log10_p:.3f}"

    def _same(self, ours: Sequence[Weights]) -> str:
        if _distance(ours, self._stored):
            raise Mismatch("changed weights: the replies give others")
        return "they follow from the replies"

    def _counts(self, counting: ExactMethod) -> str:
        if not (keys := [key for key in self._keys if not key.spec.steers]):
            return ""
        self._figures["counts_log10_p"] = found = self._best(self._weigh(counting, keys=keys), keys).log10_p
        return f". The weaker `counts` needs only the bundle's tokenizer, and gives log10 p {found:.3f}"


def _close(claim: float | None, value: float) -> bool:
    return claim is not None and math.isclose(claim, value, abs_tol=1e-6)


def _distance(ours: Sequence[Weights], theirs: Sequence[Weights]) -> float:
    """The largest of any layer."""
    distances = []
    for one, other in zip(ours, theirs, strict=True):
        cells = np.concatenate([one.cells, other.cells])
        gaps = np.bincount(np.unique(cells, return_inverse=True)[1], np.r_[one.values, -other.values])
        distances.append(float(np.linalg.norm(gaps) / (np.linalg.norm(one.values) or 1)))
    return max(distances)
