"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    _marking()
    _probing()
    _findings()
    _evidence()
    _works()


def _marking() -> None:
    op.create_table(
        "keys",
        *_required(sa.String, "id", "role", "commitment"),
        *_required(sa.JSON, "spec", "plan"),
        *_required(sa.DateTime, "created_at"),
        *_required(sa.Integer, "epoch"),
        *_required(sa.Boolean, "automatic"),
        sa.Column("customer", sa.String),
        sa.Column("retired_at", sa.DateTime),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "ledger",
        *_required(sa.DateTime, "period", "until"),
        *_required(sa.String, "key", "customer", "model"),
        *_required(sa.Double, "delta"),
        *_required(sa.BigInteger, "requests", "tokens"),
        sa.PrimaryKeyConstraint("period", "until", "key", "customer", "model", "delta"),
        sa.ForeignKeyConstraint(["key"], ["keys.id"]),
        sa.Index("ix_ledger_key", "key"),
    )
    op.create_table("ledger_receipts", sa.Column("batch", sa.String, primary_key=True))


def _probing() -> None:
    op.create_table(
        "suspects",
        *_required(sa.String, "name", "endpoint", "source", "state"),
        *_required(sa.JSON, "suspect", "served_models", "false_alarms_used"),
        *_required(sa.DateTime, "added_at"),
        sa.Column("fault", sa.String),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "rounds",
        *_required(sa.String, "id", "suspect", "endpoint", "cause"),
        *_required(sa.DateTime, "slot", "started_at"),
        *_required(sa.Integer, "number", "attempt"),
        *_required(sa.Double, "share"),
        *_required(sa.JSON, "party", "probing"),
        sa.Column("finished_at", sa.DateTime, index=True),
        sa.PrimaryKeyConstraint("id"),
        sa.ForeignKeyConstraint(["suspect"], ["suspects.name"]),
        sa.Index("ix_rounds_endpoint", "endpoint"),
        sa.Index("ix_rounds_slot", "suspect", "cause", "slot"),
    )
    op.create_table(
        "looks",
        *_required(sa.String, "id", "round"),
        *_required(sa.Double, "threshold"),
        *_required(sa.JSON, "record"),
        sa.PrimaryKeyConstraint("id"),
        sa.ForeignKeyConstraint(["round"], ["rounds.id"]),
        sa.Index("ix_looks_round", "round"),
    )
    op.create_table(
        "steps",
        *_required(sa.String, "round", "name"),
        *_required(sa.DateTime, "at"),
        *_required(sa.Text, "reason"),
        sa.PrimaryKeyConstraint("round", "name"),
        sa.ForeignKeyConstraint(["round"], ["rounds.id"]),
    )
    op.create_table(
        "spending",
        *_required(sa.String, "month", "suspect"),
        *_required(sa.BigInteger, "tokens"),
        *_required(sa.Double, "money"),
        sa.PrimaryKeyConstraint("month", "suspect"),
        sa.ForeignKeyConstraint(["suspect"], ["suspects.name"]),
    )
    op.create_table(
        "heartbeats",
        *_required(sa.String, "kind", "name"),
        *_required(sa.DateTime, "at"),
        *_required(sa.JSON, "record"),
        sa.PrimaryKeyConstraint("kind", "name"),
    )
    op.create_table(
        "replies",
        *_required(sa.String, "look"),
        *_required(sa.Integer, "position"),
        *_required(sa.JSON, "record"),
        sa.PrimaryKeyConstraint("look", "position"),
        sa.ForeignKeyConstraint(["look"], ["looks.id"]),
    )
    op.create_table(
        "anchor_replies",
        *_required(sa.String, "anchor", "prompt_digest"),
        *_required(sa.Text, "reply"),
        sa.PrimaryKeyConstraint("anchor", "prompt_digest"),
    )


def _findings() -> None:
    op.create_table(
        "findings",
        *_required(sa.Integer, "number"),
        *_required(sa.String, "id"),
        *_required(sa.JSON, "record"),
        sa.Column("suspect", sa.String, sa.ForeignKey("suspects.name"), index=True),
        sa.Column("acknowledgement", sa.JSON),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_table(
        "finding_counts",
        *_required(sa.String, "origin", "method", "verdict"),
        *_required(sa.BigInteger, "count"),
        sa.PrimaryKeyConstraint("origin", "method", "verdict"),
    )
    op.create_table(
        "standings",
        *_required(sa.String, "suspect", "method"),
        *_required(sa.JSON, "record"),
        sa.PrimaryKeyConstraint("suspect", "method"),
        sa.ForeignKeyConstraint(["suspect"], ["suspects.name"]),
    )


def _evidence() -> None:
    op.create_table(
        "amendments",
        *_required(sa.String, "key", "kind", "commitment", "party"),
        *_required(sa.JSON, "record"),
        sa.PrimaryKeyConstraint("key", "kind", "commitment", "party"),
    )
    op.create_table(
        "evidence",
        sa.Column("finding", sa.String, sa.ForeignKey("findings.id"), primary_key=True),
        *_required(sa.JSON, "record"),
    )
    op.create_table("pools", sa.Column("digest", sa.String, primary_key=True), *_required(sa.Text, "listing"))
    op.create_table(
        "checks",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("at", sa.DateTime, nullable=False, index=True),
        *_required(sa.String, "caller"),
        *_required(sa.Integer, "characters"),
    )


def _works() -> None:
    op.create_table(
        "works",
        *_required(sa.String, "id", "name", "role"),
        *_required(sa.Boolean, "published", "sealed"),
        *_required(sa.Integer, "tokens"),
        *_required(sa.DateTime, "added_at"),
        sa.PrimaryKeyConstraint("id"),
        sa.Index("ix_works_name", "name"),
    )
    op.create_table(
        "work_texts",
        sa.Column("work", sa.String, sa.ForeignKey("works.id", ondelete="CASCADE"), primary_key=True),
        *_required(sa.Text, "text"),
    )
    op.create_table(
        "work_sketches",
        sa.Column("hash", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column(
            "work", sa.String, sa.ForeignKey("works.id", ondelete="CASCADE"), nullable=False, index=True
        ),
    )
    op.create_table(
        "seals",
        sa.Column("id", sa.String, primary_key=True),
        *_required(sa.JSON, "record"),
        sa.Column("published_at", sa.DateTime),
    )
