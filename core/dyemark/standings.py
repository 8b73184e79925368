"""What a suspect's findings by one method come to, for metrics and alerts."""

from datetime import datetime
from typing import Self

from pydantic import Field

from dyemark.findings import Finding, now
from dyemark.marks import Record


class Acknowledgement(Record):
    at: datetime = Field(default_factory=now)
    note: str = Field("", max_length=2000)


class Standing(Record):
    latest: Finding
    decided: Finding | None = None
    """The latest with a verdict: an outage or a refusal must not clear a detection."""
    alerting: str | None = None
    """The first detection that nobody has acknowledged. No later finding clears it."""
    acknowledged_key: str | None = None
    """The same key detected again is no news, until a finding in between says otherwise."""

    @classmethod
    def after(cls, before: Self | None, finding: Finding) -> Self:
        brief = finding.model_copy(update={"growth": (), "comparison": None, "decoy_p_values": None})
        fields = (dict(before) if before else {}) | {"latest": brief}
        if finding.verdict != "inconclusive":
            fields["decided"] = brief
            if finding.verdict == "not_detected":
                fields["acknowledged_key"] = None
            elif finding.key != fields.get("acknowledged_key"):
                fields["alerting"] = fields.get("alerting") or finding.id
        return cls(**fields)

    def acknowledged(self, key: str) -> Self:
        detected = self.decided and self.decided.verdict == "detected"
        return self.model_copy(update={"alerting": None, "acknowledged_key": key if detected else None})
