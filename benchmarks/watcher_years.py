"""Years of innocent suspects under the real agenda, budget, planner and scoring, each year under a new key.

The planner never sees a key, so one year's looks at a suspect serve any number of keys. A year's alarm is any
look under its threshold; stopping at the first changes nothing before it.
"""

import tempfile
from concurrent.futures import Future
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest

from benchmarks.harness import innocent_transcripts
from dyemark.findings import now
from dyemark.home import Home
from dyemark.keys import Key, decoy
from dyemark.rounds import RESERVE_ROUNDS
from dyemark.store.rounds import start_round
from dyemark.suspects import Probing, Suspect
from dyemark.transcripts import Reply, TranscriptFile
from dyemark_detectors.prompts.pools import Pool, Prompt
from dyemark_detectors.reference import LocalReference, Remembering
from dyemark_detectors.scoring import score_each
from dyemark_detectors.tokens.weights import TokenWeights
from dyemark_detectors.visits import Visit
from dyemark_detectors.watcher import agenda, planner, scouting
from dyemark_detectors.weighing import Weigher
from dyemark_gateway.actions import probes, suspects
from tests.rigs.proxy import make_home
from tests.support import MODEL, SECRET, green

BUDGET, YEARS_EACH = 0.4, 150
PROBING = Probing(tokens=1280, reply_tokens=40)
PROMPTS = 60
"""Of the 289. The reference reads each reply once, which is most of the cost."""


class Recorded:
    """A suspect that gives a real model's stored replies. A marked one drops some of their red tokens."""

    prices = None

    def __init__(self, suspect: Suspect, home: Home, path: Path, key: Key | None) -> None:
        self.suspect, self.texts, chance = suspect, {}, np.random.default_rng(0)
        for number, exchange in enumerate(list(TranscriptFile(path))[:PROMPTS]):
            tokens = np.array(home.tokenizer.encode(exchange.reply[:2000]), np.int64)
            kept = tokens[green(key, tokens) | (chance.random(len(tokens)) < 0.3)] if key else tokens
            self.texts[f"{number}."] = home.tokenizer.decode(kept[: PROBING.reply_tokens].tolist())

    def ask(self, prompt: str, probing: Probing, logprobs: bool = False) -> Future[Reply]:
        text, answer = self.texts[prompt], Future()
        fields = {
            "outcome": "answered" if text.strip() else "empty",
            "raw": "",
            "asked_at": now(),
            "answered_at": now(),
        }
        answer.set_result(Reply(prompt=prompt, text=text, **fields))
        return answer


def _year(home: Home, name: str, path: Path, keys: list[Key], marked: bool = False) -> tuple[Any, float, int]:
    """Weekly rounds and the whole reserve. Returns which keys alarm, the sum of thresholds, and the looks."""
    suspect = Suspect(name=name, model=name, url="http://127.0.0.1/never-called", false_alarms=BUDGET)
    one, client = (
        suspects.add(home, suspect, check=False),
        Recorded(suspect, home, path, keys[0] if marked else None),
    )
    pool = Pool(tuple(Prompt(prompt=prompt, domain="abc"[i % 3]) for i, prompt in enumerate(client.texts)))
    reference = Remembering(LocalReference(MODEL, home.tokenizer))
    weigher, start = Weigher(home.tokenizer, TokenWeights(home.tokenizer, reference)), now()
    drafts = [agenda.due(one, PROBING, 0, start + timedelta(weeks=week))[0] for week in range(53)]
    drafts += [agenda.draft(suspect, "request", PROBING) for _ in range(RESERVE_ROUNDS + 2)]
    alarms, spent, looks, scored = np.zeros(len(keys), bool), 0.0, 0, {}
    for draft in drafts[: 1 if marked else None]:
        round = start_round(home.database, suspect, draft)
        plan = probes.pool_and_plan(home, PROBING, round.number if round.cause == "schedule" else None)[1]
        take = partial(Visit(home.database, round, client).look, weigher.name, plan)
        scout = partial(scouting.rank, pool=pool, tokenizer=home.tokenizer, reference=reference)
        for stage in planner.stages(take, round.probing, pool, plan, round.share, home.tokenizer, scout):
            if (transcript := tuple(stage.collected.transcript)) not in scored:
                [weighing] = weigher.weigh(transcript, [keys[0].spec])
                scored[transcript] = np.array(
                    [s.p_value for s in score_each(weighing.replies, ([key] for key in keys))]
                )
            alarms |= scored[transcript] <= stage.threshold
            spent, looks = spent + stage.threshold, looks + bool(stage.threshold)
    return alarms, spent, looks


def simulate() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        home = make_home(Path(folder), SECRET)
        spec, paths = home.house_marks()[0].key, innocent_transcripts()
        years = [
            _year(home, f"s{n}", path, [decoy(spec) for _ in range(YEARS_EACH)])
            for n, path in enumerate(paths)
        ]
        caught = [
            _year(home, f"m{n}", path, [decoy(spec)], marked=True)[0][0] for n, path in enumerate(paths)
        ]
    alarms = np.concatenate([one[0] for one in years])
    bound = binomtest(int(alarms.sum()), len(alarms), alternative="greater").proportion_ci(0.99).low
    return {
        "years": len(alarms),
        "rate": float(alarms.mean()),
        "lower_bound": float(bound),
        "budget": BUDGET,
        "thresholds_a_year": max(one[1] for one in years),
        "looks_a_year": years[0][2],
        "marked": len(caught),
        "marked_caught": int(sum(caught)),
    }
