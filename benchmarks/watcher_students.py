"""Real students of three strengths, and what the watcher spends to catch them."""

import tempfile
from datetime import timedelta
from pathlib import Path
from typing import Any

from benchmarks.harness import MODEL, public_data, resumable
from benchmarks.thieves import trained
from benchmarks.watcher_rig import scheduled_round
from dyemark.home import Home
from dyemark.keys import Secret
from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Sampling
from dyemark.models.tokenizer import Tokenizer
from dyemark.models.training import Example, lessons
from dyemark.policy import Layer
from dyemark.store.looks import list_looks, list_replies
from dyemark.store.rounds import list_steps
from dyemark.suspects import Suspect
from dyemark.transcripts import Exchange
from dyemark_detectors.prompts.pools import PROMPTS
from dyemark_gateway import launcher
from dyemark_gateway.actions import suspects
from dyemark_middleware.engine.marking import marked_replies
from tests.rigs.proxy import make_home
from tests.support import SMALL_MODEL

STUDENTS = {"strong": (3.0, 12_000), "medium": (2.0, 20_000), "gentle": (1.0, 40_000)}
"""Each one's `unigram` mark, as δ, and the tokens of its harvest."""
REPLY_TOKENS, TEMPERATURE, EPOCHS = 128, 0.8, 2
ROUNDS = 2
"""A student that they all miss makes the row a miss."""


def harvest(home: Home, tokens: int) -> list[Example]:
    """Marked replies to maths questions that are not in the pool, as a student's examples."""
    model = CausalModel(MODEL)
    layers = [(home.secret.key(mark.key), mark.delta) for mark in home.house_marks()]
    rows = list(PROMPTS.read(public_data("prompts/maths-train.jsonl")))[: tokens // 100]
    said = marked_replies(
        model, [(row.prompt, layers) for row in rows], Sampling(REPLY_TOKENS, TEMPERATURE), 0
    )
    replies = (model.tokenizer.decode(one.tokens) for one in said)
    taken = [Exchange(prompt=row.prompt, reply=reply) for row, reply in zip(rows, replies, strict=True)]
    return lessons(Tokenizer(SMALL_MODEL), taken)


def spending(name: str) -> dict[str, Any]:
    """Weekly rounds under the default settings, until one alerts. Every reply of every look counts."""
    delta, tokens = STUDENTS[name]
    secret = Secret(name.encode().ljust(32))
    with tempfile.TemporaryDirectory() as folder:
        home = make_home(Path(folder), secret, [Layer(scheme="unigram", delta=delta)])
        examples = resumable("watcher", f"harvest-{name}", ["middleware"], lambda: harvest(home, tokens))
        [student] = trained(f"student-{name}", SMALL_MODEL, [[Example(*one) for one in examples]] * EPOCHS)
        with launcher.start_unmarked_engine(str(student), Path(folder) / "log") as engine:
            suspects.add(
                home, Suspect(name=name, model=str(student), url=f"{engine.wait_until_ready().url}/v1")
            )
            spent = 0
            for week in range(ROUNDS):
                round, finding = scheduled_round(home, name, timedelta(weeks=week))
                replies = (
                    list_replies(home.database, look.id) for look in list_looks(home.database, round.id)
                )
                spent += sum(home.tokenizer.count(reply.text) for look in replies for reply in look.values())
                if finding.verdict == "detected":
                    break
        return {
            "harvested": sum(len(tokens) - given for tokens, given in examples),
            "spent": spent,
            "verdict": finding.verdict,
            "log10_p": finding.log10_p,
            "steps": [step.reason for step in reversed(list_steps(home.database, name, 50))],
        }
