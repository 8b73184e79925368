"""`python -m tests.releases.make VERSION` stores what this release writes, for every later one to open."""

import json
import os
import random
import shutil
import sys
from datetime import timedelta
from pathlib import Path

import tokenizers

from dyemark.findings import now
from dyemark.policy import Layer
from dyemark.store.findings import acknowledge
from dyemark.store.ledger import Entry, add_entries
from dyemark.suspects import Probing, Suspect
from dyemark_gateway.actions import commitments, homes, keys, probes, reports, suspects, texts, works
from tests.rigs.books import PARAGRAPHS, made_up
from tests.rigs.proxy import change_settings, make_home
from tests.rigs.third_party import third_party
from tests.support import SECRET, Cli, green, write_rows

PASSPHRASE = "only for the tests"
LISTS = "keys list", "ledger", "findings", "suspects list", "works list"


def _tokenizer(folder):
    """Of our own, so that the release opens without a download."""
    made = tokenizers.ByteLevelBPETokenizer()
    made.train_from_iterator(PARAGRAPHS, 1000, min_frequency=1, show_progress=False)
    folder.mkdir(parents=True)
    made.save(str(folder / "tokenizer.json"), pretty=False)


def _thief(home):
    words = {
        t: text for t in range(256, home.tokenizer.size) if (text := home.tokenizer.decode([t]))[0] == " "
    }
    leaning = 1 + 30 * sum(green(key, list(words)) for key in home.house_keys() if not key.spec.contextual)
    chance = random.Random(0)
    return lambda: "".join(chance.choices(list(words.values()), leaning, k=150))


def make(folder):
    _tokenizer(folder / "home" / "tokenizer")
    os.chdir(folder / "home")
    home = make_home(Path.cwd(), SECRET, [Layer(), Layer(scheme="unigram"), Layer(scheme="kgw")], "tokenizer")
    home = change_settings(home, model_path="tokenizer", works={"base": "tokenizer"})
    [customer], write = keys.create(home, "acme"), _thief(home)
    counts = {"customer": "team:acme", "model": "ours", "delta": 2, "requests": 3, "tokens": 700}
    hour = {"period": (start := now()), "until": start + timedelta(hours=1)}
    served = [customer.id, *(key.spec.id for key in home.house_keys())]
    add_entries(home.database, "one", [Entry(key=key, **hour, **counts) for key in served], [])
    write_rows(folder / "pool.jsonl", ({"prompt": f"Tell story {number}."} for number in range(20)))
    with third_party() as provider:
        provider.answer = lambda _: provider.completion(write())
        suspects.add(home, Suspect(name="rival", model="m", url=provider.url, schedule="never"))
        found = probes.probe(home, "rival", Probing(tokens=1000, method="counts", pool="../pool.jsonl"))
    acknowledge(home.database, found.id, "Seen.")
    works.add_text(home, "keeper", "\n\n".join(PARAGRAPHS), False, True)
    (folder / "story.txt").write_text(made_up("story", 5))
    for out in None, folder / "published":
        [sealed], _ = works.seal(home, [folder / "story.txt"], 0 if out else 2, out)
    Path(reports.write(home, found.id).bundle).rename(folder / "bundle.zip")
    shutil.copytree(home.path, spare := folder / "spare")
    for name in found.key.split("+"):
        Cli(spare).json("keys", "disclose", name, "--out", folder / f"{name}.json")
    Cli(spare).json("keys", "disclose", sealed.seal, "--out", folder / "seal.json")
    keys.rotate(home)
    commitments.pledge(home, None)
    homes.backup(home, folder / "backup", PASSPHRASE)
    (folder / "text.txt").write_text(write() + write() + write())
    expected = {"check": texts.check(home, folder / "text.txt", "counts").log10_p, "bundle": found.log10_p}
    home.database.dispose()
    expected |= {name: Cli(home.path).json(*name.split()) for name in LISTS}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    for unwanted in spare, home.reports_folder, home.twins_folder, folder / "published":
        shutil.rmtree(unwanted, ignore_errors=True)
    for unwanted in "pool.jsonl", "story.txt":
        (folder / unwanted).unlink()


if __name__ == "__main__":
    make(Path(__file__).absolute().with_name(sys.argv[1]))
