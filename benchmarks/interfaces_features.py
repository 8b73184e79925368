"""Homes filled to a scale, and every feature's call through each interface that has it."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from benchmarks.harness import MODEL
from dyemark.findings import now
from dyemark.home import Home
from dyemark.policy import Layer
from dyemark.store.findings import add_finding
from dyemark.store.ledger import Entry, add_entries
from dyemark.suspects import Probing, Suspect
from dyemark_gateway.actions import commitments, probes, reports, suspects, works
from tests.rigs.books import made_up
from tests.rigs.proxy import make_home
from tests.rigs.writers import vocabulary, writer
from tests.support import SECRET, SMALL_MODEL, steering, write_rows

_GENERATE = f"""
import torch, transformers
if "model" not in globals():
    tokenizer = transformers.AutoTokenizer.from_pretrained({MODEL!r})
    model = transformers.AutoModelForCausalLM.from_pretrained({MODEL!r}, dtype=torch.float32)
with dyemark.marking(tokenizer) as mark:
    model.generate(**tokenizer("Once", return_tensors="pt"), do_sample=True, temperature=1.0,
                   logits_processor=[mark], min_new_tokens=LENGTH, max_new_tokens=LENGTH)
"""


@dataclass
class Feature:
    name: str
    """With its usual input, which the scale multiplies."""
    calls: dict[str, Any]
    """By interface: the one argument of its caller, or a tuple of them."""
    rounds: int = 3


def _words(count: int, seed: object = 0) -> str:
    return "".join(random.Random(str(seed)).choices(list(vocabulary().values()), k=count))


def _replies(path: Path, count: int) -> None:
    write_rows(path, ({"prompt": _words(12, -n), "reply": _words(200, n)} for n in range(1, count + 1)))


def _home(
    folder: Path, provider: Any, tokens: int, layers: tuple[Layer, ...] = (), model: str = MODEL
) -> Home:
    settings = {
        "probing": {"tokens": tokens, "method": "counts"},
        "watcher": {"pulse_minutes": 0, "doctor_minutes": 0},
        "control": {"checks_per_hour": 1000, "private_networks": ["127.0.0.1/32"]},
    }
    home = make_home(folder, SECRET, layers, model, **settings)
    provider.answer = writer(provider, None if layers else home.house_keys()[0], 0.05, 250)
    rival = Suspect(name="rival", model="m", url=provider.url, schedule="never", monthly_tokens=10**8)
    suspects.add(home, rival, check=False)
    return home


def _checking(name: str, file: str, text: str, method: str, rounds: int = 3) -> Feature:
    body = {"text": text, "method": method}
    calls = {
        "CLI": f"check {file} --method {method}",
        "Python": f"dyemark.check(Path({file!r}), method={method!r})",
        "HTTP": ("/v1/check", body),
        "MCP": ("check_text", body),
    }
    return Feature(name, calls, rounds)


def _auditing(name: str, file: str, method: str, decoys: int = 0, rounds: int = 3) -> Feature:
    calls = {
        "CLI": f"audit {file} --method {method} --decoys {decoys}",
        "Python": f"dyemark.audit({file!r}, method={method!r}, decoys={decoys})",
    }
    return Feature(name, calls, rounds)


def records(folder: Path, provider: Any, scale: int) -> Iterator[Feature]:
    """A home that has grown: 1,000 customers, 10,000 ledger rows, 100 suspects and 500 findings."""
    home = _home(folder, provider, 20_000)
    keyring, hour = home.keyring(), timedelta(hours=1)
    owned = [keyring.current(Layer(), f"team:{number}") for number in range(1000 * scale)]
    counts = {"model": MODEL, "delta": 2, "requests": 10, "tokens": 2000}
    entries = [
        Entry(period=at, until=at + hour, key=key, customer=one.customer, **counts)
        for at in (now() - hour * back for back in range(5))
        for one in owned
        for key in (one.id, keyring.current(Layer()).id)
    ]
    add_entries(home.database, "batch", entries, owned)
    for name in "old", "new":
        rows = (
            {"name": f"{name}{n}", "model": f"{name}{n}", "url": provider.url} for n in range(100 * scale)
        )
        write_rows(folder / f"{name}.jsonl", (row | {"schedule": "never"} for row in rows))
    suspects.add_from(home, folder / "old.jsonl")
    first = probes.probe(home, "rival", Probing(tokens=1000, method="counts"))
    for number in range(500 * scale):
        changes = {"id": f"finding{number}", "suspect": f"old{number // 5}"}
        add_finding(home.database, first.model_copy(update=changes))
    (folder / "reply.txt").write_text(reply := _words(400))
    yield _checking("check against 1,000 customers", "reply.txt", reply, "counts")
    yield Feature("trace among 1,000 customers", {"CLI": "trace rival"}, 1)
    yield Feature("list 1,000 keys", {"CLI": "keys list", "HTTP": "/v1/keys"})
    yield Feature("back up 1,000 keys", {"CLI": "keys backup backup"}, 1)
    yield Feature("restore 1,000 keys", {"CLI": "keys restore backup"}, 1)
    yield Feature("rotate one of 1,000 keys", {"CLI": "keys rotate --customer 7"})
    yield Feature("list 10,000 ledger rows", {"CLI": "ledger --csv", "HTTP": "/v1/ledger"})
    yield Feature(
        "a customer among 10,000 ledger rows",
        {"CLI": "ledger --customer team:7", "HTTP": "/v1/ledger?customer=team:7"},
    )
    yield Feature("list 500 findings", {"CLI": "findings", "HTTP": "/v1/findings", "MCP": "list_findings"})
    yield Feature(
        "list 100 suspects", {"CLI": "suspects list", "HTTP": "/v1/suspects", "MCP": "list_suspects"}
    )
    yield Feature(
        "pause one of 100 suspects", {"CLI": "suspects pause old7", "HTTP": ("/v1/suspects/old7/pause", {})}
    )
    yield Feature("metrics of 100 suspects", {"HTTP": "/metrics"})
    yield Feature("import 100 suspects", {"CLI": "suspects import new.jsonl"}, 1)


def texts(folder: Path, provider: Any, scale: int) -> Iterator[Feature]:
    """Longer inputs, for what needs no model."""
    home = _home(folder, provider, 20_000 * scale)
    (folder / "long.txt").write_text(long := _words(10_000 * scale))
    _replies(folder / "replies.jsonl", 100 * scale)
    found = probes.probe(home, "rival", home.settings.probing)
    key, bundle = commitments.disclose(home, found.key).file, reports.write(home, found.id).bundle
    (folder / "books").mkdir()
    for number in range(5 * scale):
        (folder / "books" / f"{number}.txt").write_text(made_up(f"book {number}", 200))
    (folder / "story.txt").write_text(made_up("story", 100 * scale))
    rival = {"suspect": "rival"}
    yield _checking("check 10,000 tokens, counts", "long.txt", long, "counts")
    yield _auditing("audit 20,000 tokens, counts", "replies.jsonl", "counts")
    yield _auditing("the same with 1,000 decoys", "replies.jsonl", "counts", 1000)
    yield Feature(
        "probe 20,000 tokens, counts",
        {"CLI": "probe rival", "HTTP": ("/v1/suspects/rival/probe", {}), "MCP": ("start_probe", rival)},
        2,
    )
    yield Feature(
        "estimate that probe",
        {
            "CLI": "probe rival --dry-run",
            "HTTP": "/v1/suspects/rival/dry-run",
            "MCP": ("estimate_probe", rival),
        },
    )
    yield Feature(
        "report on 20,000 tokens",
        {
            "CLI": f"report {found.id}",
            "HTTP": f"/v1/findings/{found.id}/report",
            "MCP": ("write_report", {"id": found.id}),
        },
    )
    yield Feature("its bundle", {"HTTP": f"/v1/findings/{found.id}/bundle"})
    yield Feature("explain it", {"MCP": ("explain_finding", {"id": found.id})})
    yield Feature("verify it", {"CLI": f"verify {bundle} --key {key}"})
    yield Feature("add 5 works of 200 paragraphs", {"CLI": "works add books"}, 1)
    yield Feature("list them", {"CLI": "works list", "HTTP": "/v1/works"})
    work = {"name": "sent", "text": made_up("sent", 200 * scale)}
    yield Feature("add a work of 200 paragraphs", {"HTTP": ("/v1/works", work)}, 1)
    yield Feature("propose twins for 100 paragraphs", {"CLI": "works seal story.txt"}, 1)
    yield Feature("seal them", {"CLI": "works seal story.txt --approve"}, 1)


def models(folder: Path, provider: Any, scale: int) -> Iterator[Feature]:
    """What runs a model. These inputs are small, so that ten times as much takes minutes on a CPU."""
    home = _home(folder, provider, 2000)
    (folder / "reply.txt").write_text(reply := _words(400 * scale))
    _replies(folder / "replies.jsonl", 10 * scale)
    write_rows(folder / "tasks.jsonl", ({"prompt": _words(12, n)} for n in range(5 * scale)))
    for number in range(50 * scale):
        works.add_text(home, str(number), made_up(str(number), 3), bool(number % 2), True)
    length = 25 * scale
    chat = {
        "model": MODEL,
        "prompt": "Count on: 1, 2, 3, 4, 5, 6, 7, 8, 9, 10,",
        "max_tokens": length,
        "seed": 1,
    }
    yield Feature(
        "mark a reply of 25 tokens",
        {
            "Python": _GENERATE.replace("LENGTH", str(length)),
            "gateway": ("completions", chat | {"temperature": 0}),
        },
        2,
    )
    yield _checking("check 400 tokens, residual", "reply.txt", reply, "residual", 2)
    yield _auditing("audit 2,000 tokens, residual", "replies.jsonl", "residual", rounds=1)
    for name, line in {
        "audit 2,000 tokens, lidet": f"audit replies.jsonl --method lidet --anchor {SMALL_MODEL}",
        "probe 50 works and controls": "probe rival --method works",
        "rank 5 prompts": f"prompts rank tasks.jsonl --anchor {SMALL_MODEL}",
        "calibrate on 4 prompts": f"calibrate --prompts {4 * scale}",
        "quality of 5 tasks": "quality tasks.jsonl --max-tokens 32",
        "drill with 1,000 tokens": f"drill --harvest {1000 * scale} --no-alert",
    }.items():
        yield Feature(name, {"CLI": line}, 1)


def signatures(folder: Path, provider: Any, scale: int) -> Iterator[Feature]:
    _home(folder, provider, 2000, (steering(SMALL_MODEL, 3, 1.2, 768),), SMALL_MODEL)
    (folder / "reply.txt").write_text(reply := _words(400 * scale))
    write_rows(
        folder / "human.jsonl", ({"prompt": _words(8, -n), "reply": _words(80, n)} for n in range(100))
    )
    yield _checking("check 400 tokens, gradient", "reply.txt", reply, "gradient")
    yield Feature("fit on 10 prompts", {"CLI": f"fit human.jsonl --prompts {10 * scale} --anchor {MODEL}"}, 1)


GROUPS = {one.__name__: one for one in (records, texts, models, signatures)}
