"""Keys, ledger, suspects, looks, replies, findings and anchors' replies."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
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
    op.create_table(
        "suspects",
        *_required(sa.String, "name", "model"),
        sa.Column("url", sa.String),
        sa.Column("api_key_env", sa.String),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "looks",
        *_required(sa.String, "id", "suspect", "method"),
        *_required(sa.DateTime, "started_at"),
        *_required(sa.Double, "threshold"),
        *_required(sa.JSON, "plan", "probing"),
        sa.PrimaryKeyConstraint("id"),
        sa.ForeignKeyConstraint(["suspect"], ["suspects.name"]),
        sa.Index("ix_looks_suspect", "suspect"),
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
        "findings",
        *_required(sa.Integer, "number"),
        *_required(sa.String, "id", "origin", "method", "verdict"),
        *_required(sa.JSON, "record"),
        sa.Column("suspect", sa.String, sa.ForeignKey("suspects.name"), index=True),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_table(
        "anchor_replies",
        *_required(sa.String, "anchor", "prompt_digest"),
        *_required(sa.Text, "reply"),
        sa.PrimaryKeyConstraint("anchor", "prompt_digest"),
    )
