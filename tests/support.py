"""What tests share besides fixtures."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from benchmarks.harness import DATA
from benchmarks.harness import MODEL as MODEL
from dyemark.bits import is_green, seed_words
from dyemark.keys import Secret
from dyemark.marks import KeySpec
from dyemark.policy import Layer

SMALL_MODEL = "distilbert/distilgpt2"
SECRET = Secret(bytes(range(32)))
OTHER_SECRET = Secret(bytes(range(1, 33)))
PLAIN_TEXT = (
    "Bread rises because yeast feeds on the sugars in flour and gives off carbon dioxide. Kneading builds a "
    "web of gluten that traps the gas, and the heat of the oven sets that web before it can fall. A cool "
    "rise gives more flavour, which is why many bakers leave their dough in the fridge overnight."
)
DYEMARK = str(Path(sys.executable).with_name("dyemark"))


def make_key(name="test", scheme="unigram", gamma=0.25, tokenizer="t"):
    return SECRET.key(KeySpec(id=name, scheme=scheme, gamma=gamma, tokenizer=tokenizer))


@cache
def load(name):
    from dyemark.models.causal import CausalModel

    return CausalModel(name)


def steering(name, layer, delta, coordinates=256):
    weights = load(name).residual.sites.weights
    return Layer(scheme="steering", weights=weights, layer=layer, coordinates=coordinates, delta=delta)


def steering_key(model, layer, name="test", secret=SECRET):
    return secret.key(layer.key_spec(name, load(model).tokenizer.fingerprint))


def green(key, tokens, contexts=0):
    tokens = np.array(tokens, np.uint32)
    contexts = np.zeros_like(tokens) + np.array(contexts if key.spec.contextual else 0, np.uint32)
    return is_green(seed_words(key.seed), key.spec.steps, contexts, tokens)


def public_data(name):
    if not (DATA / name).exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {DATA / name}")
    return DATA / name


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def at_once(function, items):
    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(function, items))


def eventually(read, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := read()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return value


class Cli:
    """The installed command, in one home."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {**os.environ, "DYEMARK_HOME": str(folder), "DYEMARK_SECRET": ""}

    def run(self, *arguments, **environment):
        command = [DYEMARK, *map(str, arguments)]
        return subprocess.run(command, env=self.environment | environment, capture_output=True, text=True)

    def json(self, *arguments, **environment):
        done = self.run(*arguments, "--json", **environment)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refuses(self, *arguments, **environment):
        """The one line of a refusal that changed nothing."""
        before = self.files()
        done = self.run(*arguments, **environment)
        assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
        assert self.files() == before
        return done.stderr

    def files(self):
        def content(path):
            if path.suffix != ".db":
                return path.read_bytes()
            with closing(sqlite3.connect(path)) as database:
                return list(database.iterdump())

        return {p: content(p) for p in self.folder.rglob("*") if p.is_file() and "db-" not in p.name}

    @contextmanager
    def serving(self, *arguments):
        """The process, and what it printed once it was ready."""
        command = [DYEMARK, *map(str, arguments), "--json"]
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE) as process:
            try:
                yield process, json.loads(process.stdout.readline())
            finally:
                process.terminate()
