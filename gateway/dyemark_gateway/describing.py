"""A finding in plain words, for a terminal or an agent."""

import textwrap
from collections.abc import Iterator
from itertools import zip_longest
from typing import TYPE_CHECKING

from dyemark.printing import chance, table

if TYPE_CHECKING:
    from dyemark.findings import Comparison, Finding

_COLUMN = 48


def describe(finding: Finding) -> Iterator[str]:
    if finding.comparison:
        found, sought = "the suspect knows our works better than the controls", "our works"
    elif finding.origin == "trace":
        found, sought = "the suspect's text depends on a customer's key", "any customer's key"
    elif finding.origin == "drill":
        found, sought = "a drill, in which our own student learned a decoy key", "the drill's decoy key"
    elif finding.calibrated:
        found, sought = "this text depends on our secret key", "our key"
    else:
        sought = "our key" if finding.key else "our model's style"
        found = f"{finding.method} sees {sought} in this text"
    yield {
        "detected": f"detected: {found}.",
        "not_detected": f"not_detected: no sign of {sought}. This is no acquittal.",
        "inconclusive": f"inconclusive: {finding.reason}.",
    }[finding.verdict]
    if finding.detail:
        yield f"  cause    {finding.detail}"
    if finding.p_value is not None:
        z = "" if finding.z is None else f", z {finding.z:.1f}"
        yield f"  p        {chance(finding)} (detected at {finding.threshold:g} or less){z}"
    elif finding.z is not None:
        yield f"  score    {finding.z:.3g} (detected above {finding.threshold:.3g})"
    if not finding.calibrated:
        yield "  caution  uncalibrated: this method has no false-alarm rate, and does accuse the innocent"
    yield f"  method   {finding.method}" + (f", against {finding.reference}" if finding.reference else "")
    yield f"  tokens   {finding.tokens:,}"
    if finding.pairs is not None:
        yield f"  pairs    {finding.pairs:,} told, in {finding.key.count('+') + 1:,} sealed work(s)"
    elif finding.key:
        tried = finding.keys_tried or 1
        yield f"  key      {finding.key}" + (f" (p is corrected for {tried:,} keys)" if tried > 1 else "")
    elif finding.keys_tried:
        yield f"  keys     {finding.keys_tried:,} tried"
    for customer in finding.customers:
        yield f"  customer {customer.name}, p {chance(customer)}"
    for one in finding.passages or ():
        yield f"  passage  lines {one.first_line} to {one.last_line}, p {chance(one)}: {one.excerpt}"
    yield from _compared(finding.comparison) if finding.comparison else ()
    if finding.decoy_p_values:
        yield f"  decoys   smallest p {min(finding.decoy_p_values):.2g}"
    if finding.decoys_detected is not None:
        yield f"  decoys   {finding.decoys_detected:,} detected"
    yield f"  finding  {finding.id}"


def _compared(result: Comparison) -> Iterator[str]:
    blind = "too few works for one" if result.blind_auc is None else f"{result.blind_auc:.2f}"
    yield f"  AUC      {result.auc:.2f} against {result.controls:,} controls; blind baseline {blind}"
    if result.unlike:
        yield "  caution  the controls can be told from our works without any model, which may explain this"
    if result.missing:
        yield "  missing  " + ", ".join(f"{count:,} {cause}" for cause, count in result.missing.items())
    ranks = (
        (f"{one.rank} of {one.of}", f"{one.score:.2f}", f"{one.flagged} of {one.passages}", one.name)
        for one in result.works
    )
    yield from ("  " + line for line in table(("rank", "score", "flagged", "work"), ranks, ""))
    for one in result.closest:
        yield f"  {one.name}, BLEU {one.bleu:.2f}, after: {' '.join(one.prefix.split())}"
        sides = zip_longest(
            *(textwrap.wrap(text.strip(), _COLUMN) for text in (one.ours, one.theirs)), fillvalue=""
        )
        yield from (
            f"    {left:{_COLUMN}} │ {right}".rstrip() for left, right in [("ours", "theirs"), *sides]
        )
