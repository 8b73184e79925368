"""Steering as an operator meets it: `init`, `up`, `check`, `audit`, `probe` and `fit`."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import skops.io

from dyemark.bits import vectors
from dyemark.home import Home
from dyemark_detectors.signatures.sampling import sample
from dyemark_gateway.actions import commitments, homes, keys, reports, strengths, texts
from dyemark_gateway.actions.verifications import verify
from dyemark_gateway.services import free_port
from tests.rigs.proxy import change_settings
from tests.support import MODEL, SECRET, SMALL_MODEL, Cli, at_once, load, public_data, write_rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def story():
    return public_data("works/frankenstein.txt").read_text("utf-8-sig")[20_000:]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A home with a house signature and customers' signatures, and replies from its gateway."""
    cli = Cli(tmp_path_factory.mktemp("steering") / "home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strengths, "pool_prompts", partial(strengths.pool_prompts, count=3))
        new = Home(cli.folder, {"DYEMARK_SECRET": SECRET.material.hex()})
        made = homes.init(new, SMALL_MODEL, strengths.plain_layers(["steering"])).model_dump()
    (cli.folder / "dyemark.secret").write_text(SECRET.material.hex())
    [layer] = Home(cli.folder, {}).settings.marks
    # Twice the default, so that a few replies are enough.
    doubled = layer.model_dump() | {"delta": 2 * layer.delta}
    home = change_settings(
        Home(cli.folder, {}), marks=[doubled], policy={"customer_keys": "all", "customer_mark": doubled}
    )
    for number in range(20):
        keys.create(home, f"idle{number}")
    with cli.serving("up") as (_, addresses):

        def ask(seed):
            body = {"model": SMALL_MODEL, "max_tokens": 128, "seed": seed}
            body["messages"] = [{"role": "user", "content": "Tell me a story."}]
            headers = {"authorization": f"Bearer {made['gateway_key']}"}
            url = f"{addresses['gateway_url']}/chat/completions"
            return httpx.post(url, json=body, headers=headers, timeout=300).json()["choices"][0]["message"][
                "content"
            ]

        replies, health = at_once(ask, range(10)), cli.json("doctor")
    [entry] = [entry for entry in cli.json("ledger") if entry["key"].startswith("customer")][:1]
    (text := cli.folder.parent / "text").write_text("\n\n".join(replies))
    house = made["keys"][0]["id"]
    return SimpleNamespace(
        cli=cli, layer=layer, house=house, entry=entry, replies=replies, text=text, health=health
    )


@pytest.fixture
def copy(served, tmp_path):
    """The same home, with other settings."""

    def make(**settings):
        shutil.copytree(served.cli.folder, tmp_path / "home", dirs_exist_ok=True)
        change_settings(Home(tmp_path / "home", {}), **settings)
        return Cli(tmp_path / "home")

    return make


def test_check_finds_the_passage_and_names_the_customer_and_stores_no_text(served, story, tmp_path):
    assert served.health["marked"]
    before, ours = story[:3000] + "\n\n", served.text.read_text()
    (tmp_path / "mixed").write_text(f"{before}{ours}\n\n{story[3000:6000]}")
    found = served.cli.json("check", tmp_path / "mixed")
    assert (found["verdict"], found["method"], found["calibrated"]) == ("detected", "gradient", True)
    assert (found["customers"][0]["name"], found["keys_tried"]) == (served.entry["customer"], 22)
    assert found["key"] == f"{served.house}+{served.entry['key']}"
    first, last = before.count("\n"), (before + ours).count("\n")
    assert first - 20 <= found["passages"][0]["first_line"] < found["passages"][-1]["last_line"] <= last + 20
    with closing(sqlite3.connect(served.cli.folder / "dyemark.db")) as database:
        stored = "".join(database.iterdump())
    assert found["passages"][0]["excerpt"]
    assert "first_line" in stored
    assert "excerpt" not in stored


def test_a_persons_text_is_not_detected_and_a_very_short_one_is_inconclusive(served, story, tmp_path):
    (tmp_path / "long").write_text(story[:2500])
    (tmp_path / "short").write_text("Thank you.")
    found = served.cli.json("check", tmp_path / "long")
    assert (found["verdict"], found["customers"], found["passages"]) == ("not_detected", [], [])
    assert served.cli.run("check", tmp_path / "short").stdout.startswith("inconclusive: too little text")


def test_audit_and_probe_catch_a_reseller(served, copy, provider, tmp_path):
    rows = write_rows(
        tmp_path / "rows", [{"prompt": "A story, please.", "reply": one} for one in served.replies]
    )
    found = served.cli.json("audit", rows, "--decoys", 200)
    assert (found["verdict"], found["method"]) == ("detected", "gradient")
    assert found["decoys_detected"] <= 2  # Decoys are drawn anew, and one run in fifty has one at 1e-4.
    stock, cli = iter(served.replies * 10), copy()
    provider.answer = lambda _: provider.completion(next(stock))
    cli.json("suspects", "add", "reseller", "--url", provider.url, "--model", "theirs")
    found = cli.json("probe", "reseller", "--tokens", 1000)
    assert (found["verdict"], found["method"], found["threshold"]) == ("detected", "gradient", 1e-6)
    home = Home(cli.folder, {})
    key, bundle = commitments.disclose(home, found["key"]).file, reports.write(home, found["id"]).bundle
    result = verify(Path(bundle), [Path(key)], SMALL_MODEL)
    assert (result.verified, result.weights_on_trust, result.log10_p) == (True, False, found["log10_p"])


def test_the_papers_detectors_are_fitted_stored_without_pickle_and_uncalibrated(
    served, copy, story, tmp_path
):
    strong = served.layer.model_dump() | {"delta": 5 * served.layer.delta}
    cli = copy(marks=[strong], policy={}, anchors=[SMALL_MODEL, MODEL])
    assert "run `dyemark fit" in cli.refuses("check", served.text, "--method", "lda")
    rows = [{"prompt": f"Part {n}, please.", "answer": story[200 * n :][:200]} for n in range(15)]
    assert "give at least 10" in cli.refuses("fit", write_rows(tmp_path / "few.jsonl", rows[:9]))
    fitted = cli.json("fit", write_rows(tmp_path / "people.jsonl", rows))
    assert (fitted["anchor"], fitted["mlp_keys"]) == (MODEL, [served.house])
    assert min(fitted["auroc"]["lda"], fitted["auroc"]["contrast"], fitted["mlp_f1"]) > 0.8

    home, person, ours = Home(cli.folder, {}), tmp_path / "person", tmp_path / "ours"
    model, [key] = load(SMALL_MODEL), home.house_keys()
    asks = [("Tell me more.", vectors([(key, strong["delta"])], 768), 100)] * 4
    ours.write_text("\n".join(model.tokenizer.decode(one.tokens) for one in sample(model, asks, seed=5)))
    person.write_text(story[5000:7000])
    for method in "mlp", "cosine", "lda", "contrast", "perplexity":
        found, innocent = (texts.check(home, path, method) for path in (ours, person))
        assert (found.calibrated, found.p_value, found.method) == (False, None, method)
        assert found.z > innocent.z or method in ("perplexity", "cosine")  # those two are near chance
    assert texts.check(home, ours, "mlp").verdict == "detected" != texts.check(home, person, "mlp").verdict

    skops.io.dump({"format": 1, "mlp": partial(print, "ran")}, home.classifiers_file)
    assert "Untrusted types" in cli.refuses("check", ours, "--method", "mlp")


@pytest.mark.parametrize(
    ("change", "cause"), [({"weights": "0" * 16}, "made for other weights"), ({"layer": 6}, "has no layer 6")]
)
def test_a_key_that_does_not_fit_the_model_is_refused(served, copy, change, cause):
    cli = copy(marks=[served.layer.model_dump() | change], policy={})
    cli.json("keys", "create")
    assert cause in cli.refuses("check", served.text)
    started = cli.run("up")
    assert (started.returncode, cause in started.stderr) == (2, True), started.stderr


def test_with_only_an_engines_url_the_method_says_that_it_needs_weights(served, copy):
    cli = copy(engine={"url": f"http://127.0.0.1:{free_port()}/v1"})
    for command in ("check", served.text), ("calibrate",):
        assert "needs the model's weights" in cli.refuses(*command)
    assert "tests only token marks" in cli.refuses("check", served.text, "--method", "counts")


def test_calibrate_shares_the_budget_between_the_layers(copy):
    found = copy().json(
        "calibrate", "--kl", 0.03, "--prompts", 2, "--scheme", "unigram", "--scheme", "steering"
    )
    assert [layer["scheme"] for layer in (*found["marks"], found["customer_mark"])] == [
        "unigram",
        *["steering"] * 2,
    ]
    assert 0.028 < found["kl"] <= 0.03
    assert found["marks"][1]["layer"] == max(found["tried"], key=lambda one: one["z"])["layer"]
