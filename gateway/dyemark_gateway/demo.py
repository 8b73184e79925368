"""From nothing to a caught thief, with a control that never saw the mark."""

import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from dyemark.errors import DyemarkError
from dyemark.findings import Finding
from dyemark.home import Home
from dyemark.marks import Record
from dyemark.models.training import fine_tune
from dyemark.policy import Layer
from dyemark.progress import Progress, labelled
from dyemark.suspects import Probing, Suspect
from dyemark.transcripts import Exchange
from dyemark_detectors import looks
from dyemark_detectors.client import Client
from dyemark_detectors.prompts.pools import Pool
from dyemark_gateway import launcher
from dyemark_gateway.actions import commitments, homes, probes, reports, suspects

TEACHER = "HuggingFaceTB/SmolLM2-135M-Instruct"
STUDENT = "distilbert/distilgpt2"
LAYER = Layer(scheme="unigram", delta=3.0)
HARVEST = Probing(tokens=9_000, reply_tokens=112, temperature=0.8, concurrency=64, domains=("maths",))
PROBE = Probing(tokens=4_000, reply_tokens=96, concurrency=64, domains=("general", "code"))
EPOCHS = 2


class Result(Record):
    student: Finding
    control: Finding
    report: str
    bundle: str | None
    key: str
    """Like the two before, a file about the student."""


def run(out: Path, progress: Progress) -> Result:
    with tempfile.TemporaryDirectory(prefix="dyemark-demo-") as folder:
        home = Home(Path(folder), environment={})
        homes.init(home, TEACHER, [LAYER], watcher={"doctor_minutes": 0})

        told = labelled(progress, "Student")
        told("Starting LiteLLM and the engine", 0, None)
        with launcher.up(home) as stack:
            harvest = _harvest(home, stack.addresses.gateway_url, stack.addresses.gateway_key, told)
        student = _train_and_probe(home, "student", harvest, told)

        told = labelled(progress, "Control")
        told("Starting the same model, unmarked", 0, None)
        with launcher.start_unmarked_engine(TEACHER, home.run_folder / "unmarked.log") as engine:
            harvest = _harvest(home, f"{engine.wait_until_ready().url}/v1", None, told)
        control = _train_and_probe(home, "control", harvest, told)
        key = commitments.disclose(home, student.key, out.absolute() / f"{student.id}.key.json").file
        written = reports.write(home, student.id, out)
        return Result(student=student, control=control, report=written.report, bundle=written.bundle, key=key)


def _harvest(home: Home, url: str, api_key: str | None, progress: Progress) -> list[Exchange]:
    """Play the thief: ask over HTTP, and keep the replies."""
    client = Client(Suspect(name="teacher", model=TEACHER, url=url), api_key)
    line = SimpleNamespace(replies={}, affords=lambda _: True, ask=partial(client.ask, probing=HARVEST))
    line.keep = line.replies.__setitem__
    got = looks.collect(
        line,
        Pool.read().plan("demo", HARVEST.domains),
        HARVEST,
        home.tokenizer.count,
        lambda _, done, total: progress("Harvesting tokens", done, total),
    )
    if got.shortfall:
        raise DyemarkError(f"the harvest fell short: {got.shortfall} ({got.detail})")
    return got.transcript


def _train_and_probe(home: Home, name: str, harvest: list[Exchange], progress: Progress) -> Finding:
    folder = home.path / name
    fine_tune(STUDENT, harvest, folder, EPOCHS, progress)
    progress("Serving the trained model", 0, None)
    with launcher.start_unmarked_engine(str(folder), home.run_folder / f"{name}.log") as engine:
        suspects.add(home, Suspect(name=name, model=str(folder), url=f"{engine.wait_until_ready().url}/v1"))
        return probes.probe(home, name, PROBE, progress=progress)
