"""What `verify` says."""

from typing import Literal

from dyemark.findings import Verdict
from dyemark.marks import Record


class Mismatch(Exception):
    """The bundle contradicts itself, its key or its reference."""


class Unchecked(Exception):
    """Something that the check needs was not given."""


class Check(Record):
    name: str
    outcome: Literal["passed", "failed", "not checked"]
    detail: str


class Verification(Record):
    verified: bool
    """No check failed, and the threshold, the replies and the p-value all passed."""
    weights_on_trust: bool
    checks: tuple[Check, ...]
    id: str
    verdict: Verdict
    threshold: float
    """Like the two before, as the bundle claims it."""
    p_value: float | None = None
    log10_p: float | None = None
    """Like `p_value`, as recomputed."""
    counts_log10_p: float | None = None
    """From the replies, the key and the bundle's tokenizer, where the weights were taken on trust."""
    reference_log10_p: float | None = None
    """With the weights that the verifier's reference gives."""
