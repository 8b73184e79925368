"""The schema. A change here needs a migration; a test compares the two."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)


class Moment(TypeDecorator[datetime]):
    """A time in UTC. It is stored without a zone, since SQLite keeps none."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = MetaData()

keys = Table(
    "keys",
    metadata,
    Column("id", String, primary_key=True),
    Column("role", String, nullable=False),
    Column("customer", String),
    Column("epoch", Integer, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("plan", JSON, nullable=False),
    Column("commitment", String, nullable=False),
    Column("automatic", Boolean, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("retired_at", Moment),
)

amendments = Table(
    "amendments",
    metadata,
    *(Column(name, String, primary_key=True) for name in ("key", "kind", "commitment", "party")),
    Column("record", JSON, nullable=False),
)

ledger = Table(
    "ledger",
    metadata,
    Column("period", Moment, primary_key=True),
    Column("until", Moment, primary_key=True),
    Column("key", String, ForeignKey("keys.id"), primary_key=True, index=True),
    Column("customer", String, primary_key=True),
    Column("model", String, primary_key=True),
    Column("delta", Double, primary_key=True),
    Column("requests", BigInteger, nullable=False),
    Column("tokens", BigInteger, nullable=False),
)

receipts = Table("ledger_receipts", metadata, Column("batch", String, primary_key=True))

suspects = Table(
    "suspects",
    metadata,
    Column("name", String, primary_key=True),
    Column("endpoint", String, nullable=False),
    Column("suspect", JSON, nullable=False),
    Column("source", String, nullable=False),
    Column("state", String, nullable=False),
    Column("added_at", Moment, nullable=False),
    Column("served_models", JSON, nullable=False),
    Column("fault", String),
    Column("false_alarms_used", JSON, nullable=False),
)

rounds = Table(
    "rounds",
    metadata,
    Column("id", String, primary_key=True),
    Column("suspect", String, ForeignKey("suspects.name"), nullable=False),
    Column("endpoint", String, nullable=False, index=True),
    Column("party", JSON, nullable=False),
    Column("cause", String, nullable=False),
    Column("slot", Moment, nullable=False),
    Column("started_at", Moment, nullable=False),
    Column("number", Integer, nullable=False),
    Column("share", Double, nullable=False),
    Column("probing", JSON, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("finished_at", Moment, index=True),
    Index("ix_rounds_slot", "suspect", "cause", "slot"),
)

looks = Table(
    "looks",
    metadata,
    Column("id", String, primary_key=True),
    Column("round", String, ForeignKey("rounds.id"), nullable=False, index=True),
    Column("threshold", Double, nullable=False),
    Column("record", JSON, nullable=False),
)

steps = Table(
    "steps",
    metadata,
    Column("round", String, ForeignKey("rounds.id"), primary_key=True),
    Column("name", String, primary_key=True),
    Column("at", Moment, nullable=False),
    Column("reason", Text, nullable=False),
)

spending = Table(
    "spending",
    metadata,
    Column("month", String, primary_key=True),
    Column("suspect", String, ForeignKey("suspects.name"), primary_key=True),
    Column("tokens", BigInteger, nullable=False),
    Column("money", Double, nullable=False),
)

replies = Table(
    "replies",
    metadata,
    Column("look", String, ForeignKey("looks.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("record", JSON, nullable=False),
)

findings = Table(
    "findings",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("suspect", String, ForeignKey("suspects.name"), index=True),
    Column("record", JSON, nullable=False),
    Column("acknowledgement", JSON(none_as_null=True)),
)

evidence = Table(
    "evidence",
    metadata,
    Column("finding", String, ForeignKey("findings.id"), primary_key=True),
    Column("record", JSON, nullable=False),
)

pools = Table(
    "pools", metadata, Column("digest", String, primary_key=True), Column("listing", Text, nullable=False)
)

checks = Table(
    "checks",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("at", Moment, nullable=False, index=True),
    Column("caller", String, nullable=False),
    Column("characters", Integer, nullable=False),
)

# These two follow from `findings`, and keep a scrape from reading its history.
finding_counts = Table(
    "finding_counts",
    metadata,
    Column("origin", String, primary_key=True),
    Column("method", String, primary_key=True),
    Column("verdict", String, primary_key=True),
    Column("count", BigInteger, nullable=False),
)

standings = Table(
    "standings",
    metadata,
    Column("suspect", String, ForeignKey("suspects.name"), primary_key=True),
    Column("method", String, primary_key=True),
    Column("record", JSON, nullable=False),
)

heartbeats = Table(
    "heartbeats",
    metadata,
    Column("kind", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("at", Moment, nullable=False),
    Column("record", JSON, nullable=False),
)

works = Table(
    "works",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False, index=True),
    Column("role", String, nullable=False),
    Column("published", Boolean, nullable=False),
    Column("sealed", Boolean, nullable=False),
    Column("tokens", Integer, nullable=False),
    Column("added_at", Moment, nullable=False),
)

texts = Table(
    "work_texts",
    metadata,
    Column("work", String, ForeignKey("works.id", ondelete="CASCADE"), primary_key=True),
    Column("text", Text, nullable=False),
)

sketches = Table(
    "work_sketches",
    metadata,
    Column("hash", BigInteger, primary_key=True, autoincrement=False),
    Column("work", String, ForeignKey("works.id", ondelete="CASCADE"), nullable=False, index=True),
)

seals = Table(
    "seals",
    metadata,
    Column("id", String, primary_key=True),
    Column("record", JSON, nullable=False),
    Column("published_at", Moment),
)

anchor_replies = Table(
    "anchor_replies",
    metadata,
    Column("anchor", String, primary_key=True),
    Column("prompt_digest", String, primary_key=True),
    Column("reply", Text, nullable=False),
)
