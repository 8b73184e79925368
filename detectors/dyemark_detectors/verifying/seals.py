"""Replaying a look at sealed works. Its prompts and weights follow from the disclosed twins."""

import hashlib
from collections.abc import Mapping

from dyemark.bundles import Bundle
from dyemark.cases import Case
from dyemark.commitments import Disclosure
from dyemark.transcripts import Exchange
from dyemark_detectors.methods import Weights
from dyemark_detectors.verifying.replay import Replay
from dyemark_detectors.verifying.results import Mismatch
from dyemark_detectors.works import continuations, leanings, sealed


def replay(
    bundle: Bundle, case: Case, disclosed: Mapping[str, Disclosure]
) -> tuple[list[Exchange], list[Weights]]:
    twins, look = {}, case.looks[0]
    for spec in (key.spec for key in case.keys):
        given = disclosed[spec.id].twins
        if not given or hashlib.sha256(given.canonical()).hexdigest() != spec.tokenizer or not case.suspect:
            raise Mismatch(f"another key: these twins are not those that {spec.id} froze")
        twins[spec.id] = given
    assert case.suspect
    questions = leanings.questions(twins, int(look.plan.seed) if look.plan.seed.isdecimal() else 0)
    got = Replay(bundle, case).take(
        [continuations.prompt(case.suspect, one.prefix) for one in questions], look.probing
    )
    found = [(one, leanings.leaning(one, reply)) for one, reply in zip(questions, got.replies, strict=False)]
    return got.transcript, sealed.weigh(found, [key.spec for key in case.keys])
