"""Looks at suspects, and every reply that they brought."""

from datetime import timedelta

from sqlalchemy import Engine, func, insert, select

from dyemark.store import writing
from dyemark.store.tables import looks, replies, suspects
from dyemark.suspects import Look
from dyemark.transcripts import Reply


def start_look(database: Engine, look: Look, yearly_budget: float) -> bool:
    """Store the look, unless with those of the past 365 days its threshold would exceed the budget."""
    # Registering an endpoint under another name does not refill its budget.
    this, other = suspects.alias(), suspects.alias()
    same = (other.c.model == this.c.model) & other.c.url.is_not_distinct_from(this.c.url)
    names = select(other.c.name).join(this, same).where(this.c.name == look.suspect)
    spent = select(func.coalesce(func.sum(looks.c.threshold), 0.0)).where(
        looks.c.suspect.in_(names), looks.c.started_at > look.started_at - timedelta(days=365)
    )
    with writing(database).begin() as connection:
        # The margin only absorbs the rounding of the sum.
        if connection.execute(spent).scalar_one() + look.threshold > yearly_budget * (1 + 1e-9):
            return False
        connection.execute(insert(looks).values(look.model_dump()))
    return True


def add_reply(database: Engine, look: str, position: int, reply: Reply) -> None:
    row = {"look": look, "position": position, "record": reply.model_dump(mode="json")}
    with database.begin() as connection:
        connection.execute(insert(replies).values(row))


def list_replies(database: Engine, look: str) -> list[Reply]:
    """In the order of the plan."""
    query = select(replies.c.record).where(replies.c.look == look).order_by(replies.c.position)
    with database.connect() as connection:
        return [Reply(**record) for record in connection.scalars(query)]
