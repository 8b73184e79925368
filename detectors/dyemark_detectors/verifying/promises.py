"""Was this key promised beforehand, and with this plan?"""

from collections.abc import Mapping, Sequence

from cryptography.x509 import Certificate

from dyemark import timestamps
from dyemark.cases import Case
from dyemark.commitments import Disclosure
from dyemark_detectors.verifying.results import Mismatch, Unchecked


def commitments(case: Case, disclosed: Mapping[str, Disclosure]) -> str:
    if strangers := disclosed.keys() - {key.spec.id for key in case.keys}:
        raise Mismatch(f"another key: {min(strangers)} is not among those that the finding tested")
    if case.finding.key != "+".join(key.spec.id for key in case.keys):
        raise Mismatch("another key: the finding names other keys than the bundle holds")
    for key in case.keys:
        if not (given := disclosed.get(key.spec.id)):
            raise Unchecked(f"give the disclosed key {key.spec.id} with --key")
        for plan, promise in [
            (key.plan, key.commitment),
            *((a.plan, a.commitment) for a in key.amended("plan")),
        ]:
            if not plan or given.spec != key.spec or given.key.commitment(plan) != promise:
                raise Mismatch(f"another key: the one given as {key.spec.id} does not open its commitment")
        if key.spec.nonce:
            pledged = given.pledged_key
            kept = any(
                one.plan and pledged.commitment(one.plan) == one.commitment for one in key.amended("pledge")
            )
            if not kept or pledged.with_nonce(key.spec.nonce).seed != given.key.seed:
                raise Mismatch(f"another key: {key.spec.id} does not follow from its pledge and its nonce")
    facts = [f"{key.spec.id} opens {key.commitment}" for key in case.keys]
    facts += [
        f"ask {one.party} if it gave the nonce {key.spec.nonce} after it saw the pledge {pledge.commitment}"
        for key in case.keys
        for one, pledge in zip(key.amended("nonce"), key.amended("pledge"), strict=False)
    ]
    return "; ".join(facts) + ". Compare with what was published"


def dates(case: Case, roots: Sequence[Certificate]) -> str:
    facts, asked = [], case.began
    for key in case.keys:
        promises = {key.commitment, *(one.commitment for one in key.amended("plan"))}
        for one in key.amended("timestamp"):
            try:
                if one.commitment not in promises:
                    raise ValueError("it is not for this key")
                at = timestamps.stamped_at(bytes.fromhex(one.token or ""), one.commitment, roots)
            except ValueError as error:
                raise Mismatch(f"a timestamp of {key.spec.id} is false: {error}") from None
            when = "before" if at <= asked else "only after"
            facts.append(f"{one.commitment[:12]}… existed by {at:%Y-%m-%d %H:%M:%S} UTC, {when} the test")
    if not facts:
        raise Unchecked("there is none, so the keys' dates are the operator's word")
    if not roots:
        raise Unchecked(f"give the authority's root certificate with --authority; it says {'; '.join(facts)}")
    return "; ".join(facts)


def require_plan(case: Case) -> None:
    for key in case.keys:
        for look in case.looks:
            plans = [key.plan, *(one.plan for one in key.amended("plan") if one.at <= look.started_at)]
            if look.plan.unnumbered not in plans:
                raise Mismatch(
                    f"a prompt outside the plan: {look.id} follows none committed with {key.spec.id}"
                )
