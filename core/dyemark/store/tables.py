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
    Column("model", String, nullable=False),
    Column("url", String),
    Column("api_key_env", String),
)

looks = Table(
    "looks",
    metadata,
    Column("id", String, primary_key=True),
    Column("started_at", Moment, nullable=False),
    Column("suspect", String, ForeignKey("suspects.name"), nullable=False, index=True),
    Column("method", String, nullable=False),
    Column("threshold", Double, nullable=False),
    Column("plan", JSON, nullable=False),
    Column("probing", JSON, nullable=False),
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
    Column("origin", String, nullable=False),
    Column("suspect", String, ForeignKey("suspects.name"), index=True),
    Column("method", String, nullable=False),
    Column("verdict", String, nullable=False),
    Column("record", JSON, nullable=False),
)

anchor_replies = Table(
    "anchor_replies",
    metadata,
    Column("anchor", String, primary_key=True),
    Column("prompt_digest", String, primary_key=True),
    Column("reply", Text, nullable=False),
)
