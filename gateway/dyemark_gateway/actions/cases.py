"""Gathering what is stored about one finding."""

import base64
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.metadata import version
from itertools import islice
from pathlib import Path

from dyemark import bundles
from dyemark.cases import Case
from dyemark.errors import InputError
from dyemark.findings import Finding
from dyemark.home import Home
from dyemark.marks import SealSpec
from dyemark.rounds import Look
from dyemark.store.commitments import find_pool
from dyemark.store.findings import get_evidence, get_finding, list_findings
from dyemark.store.ledger import served_under
from dyemark.store.looks import list_looks, list_replies
from dyemark.store.rounds import get_round
from dyemark.transcripts import Exchange, TranscriptFile, digest
from dyemark_detectors.methods import Weights
from dyemark_detectors.reports.page import EXAMPLES, Event, Sheet
from dyemark_detectors.scoring import decoy_zs
from dyemark_gateway.actions import commitments, seals

DECOYS = 1000
_DECOY_CELLS = 50_000_000
"""Fewer decoys are drawn where they would take more bits than this."""
_HISTORY = 100
"""Findings that are shown on either side of this one."""
_STORED = "house-", "customer-", "seal-"


class Dossier:
    def __init__(self, home: Home, id: str, transcript: Path | None = None) -> None:
        """`transcript` is where an audit's file is now, if it has moved."""
        self._home, self._stored = home, get_finding(home.database, id)
        self._evidence = get_evidence(home.database, id)
        finding = Finding(**self._stored.model_dump(exclude={"acknowledgement", "decoy_p_values"}))
        round = get_round(home.database, finding.round) if finding.round else None
        ids = [name for name in finding.key.split("+") if name.startswith(_STORED)]
        self.case = Case(
            finding=finding,
            keys=tuple(commitments.committed(home, ids)),
            round=round
            and round.model_copy(update={"probing": round.probing.model_copy(update={"pool": None})}),
            looks=tuple(self._looks(finding)),
            transcript=self._evidence.transcript,
            frame=self._evidence.frame,
            versions={name: version(name) for name in ("dyemark", "numpy", "tokenizers")},
        )
        self._file = transcript or (Path(self._evidence.file) if self._evidence.file else None)
        if transcript and not self._audited:
            raise InputError(
                f"{transcript}: not the transcript of finding {id}; give the file that was audited"
            )

    def _looks(self, finding: Finding) -> Iterator[Look]:
        every = {look.id: look for look in list_looks(self._home.database, finding.round or "")}
        if last := every.get(finding.look or ""):
            chosen = [
                look for look in every.values() if look.method == last.method and not finding.calibrated
            ]
            for look in chosen or [every[name] for name in (*last.follows, last.id)]:
                # A private pool's path is no business of the reader's.
                yield look.model_copy(update={"probing": look.probing.model_copy(update={"pool": None})})

    @cached_property
    def _audited(self) -> TranscriptFile | None:
        try:
            file = TranscriptFile(self._file) if self._file else None
            return file if file and digest(file) == self._evidence.transcript else None
        except InputError:
            return None

    @cached_property
    def no_bundle(self) -> str | None:
        """Why there can be none."""
        case, finding = self.case, self.case.finding
        if finding.origin in ("check", "drill"):
            return f"a {finding.origin} stores no text"
        if finding.origin == "audit" and not self._audited:
            return "no readable file holds the audited rows unchanged; name one with --transcript"
        if not finding.tokens or (finding.calibrated and not case.keys):
            return "no text was tested" if not finding.tokens else "nobody is named"
        specs = {key.spec.tokenizer for key in case.keys if not isinstance(key.spec, SealSpec)}
        if finding.calibrated and specs - {self._home.tokenizer.fingerprint}:
            return "our model has another tokenizer now; set `model` back to make one"
        if self._seals_secret:
            return "its prompts show where the works are sealed, so it waits for `dyemark keys disclose`"
        return None

    @property
    def _seals_secret(self) -> bool:
        return any(isinstance(key.spec, SealSpec) and not key.amended("disclosure") for key in self.case.keys)

    def _replies(self) -> Iterator[Exchange]:
        for look in self.case.looks:
            stored = list_replies(self._home.database, look.id).values()
            yield from (one.exchange for one in stored if one.outcome == "answered")
        yield from (one for one in self._audited or () if one.reply.strip())

    def _events(self) -> Iterator[Event]:
        if noted := self._stored.acknowledgement:
            yield noted.at, "The alert was acknowledged."
        published = {seal.id: seal.published_at for seal in seals.list_all(self._home)}
        for name, made in ((key.spec.id, key.created_at) for key in self.case.keys):
            if at := published.get(name):
                yield at, f"The work of {name} was published."
            if served := served_under(self._home.database, name):
                first, last, tokens = max(served[0], made), *served[1:]
                yield (
                    first,
                    f"From about then until {last:%Y-%m-%d %H:%M}, key {name} marked {tokens:,} tokens.",
                )

    def _decoy_zs(self) -> Sequence[float]:
        finding = self.case.finding
        if finding.origin == "trace" and finding.verdict != "detected":
            return ()  # The best of many keys beats single decoys by chance, which would look like a finding.
        if not self._evidence.layers or not finding.tokens:
            return self._evidence.decoy_zs
        layers = [Weights.unpack(one.spec, base64.b64decode(one.packed)) for one in self._evidence.layers]
        return decoy_zs(layers, min(DECOYS, _DECOY_CELLS // (1 + sum(len(one.values) for one in layers))))

    def sheet(self) -> Sheet:
        finding = self.case.finding
        every = list_findings(self._home.database, finding.suspect) if finding.origin == "probe" else []
        others = [one for one in reversed(every) if (one.origin, one.method) == ("probe", finding.method)]
        earlier = sum(one.created_at < finding.created_at for one in others)
        return Sheet(
            case=self.case,
            examples=[] if self._seals_secret else list(islice(self._replies(), EXAMPLES)),
            decoy_zs=self._decoy_zs(),
            history=others[max(0, earlier - _HISTORY) : earlier + _HISTORY],
            events=list(self._events()),
            signer=self._home.secret.public_signer,
            no_bundle=self.no_bundle,
        )

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Of its bundle."""
        home, case = self._home, self.case
        yield bundles.CASE, case.model_dump_json(indent=1).encode()
        for number, layer in enumerate(self._evidence.layers):
            packed = base64.b64decode(layer.packed)
            yield (
                bundles.weights_file(number),
                bundles.masked(packed, home.secret.key(layer.spec), case.finding.id),
            )
        if case.finding.calibrated and not isinstance(case.keys[0].spec, SealSpec):
            yield bundles.TOKENIZER, home.tokenizer.backend.to_str().encode()
            if case.looks and (pool := find_pool(home.database, case.looks[0].plan.pool)):
                yield bundles.POOL, pool.encode()
        for number, look in enumerate(case.looks):
            for place, reply in list_replies(home.database, look.id).items():
                yield bundles.reply_file(number, place), reply.model_dump_json().encode()
        for place, exchange in enumerate(self._audited or ()):
            yield bundles.reply_file(0, place), exchange.model_dump_json().encode()
