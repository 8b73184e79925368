import gc
from types import SimpleNamespace

import openai
import pytest
from hypothesis import settings

from dyemark import directive
from dyemark.marks import KeySpec, Mark
from dyemark.models.tokenizer import Tokenizer
from tests.rigs.postgres import Postgres
from tests.rigs.proxy import make_home
from tests.rigs.third_party import third_party
from tests.rigs.vllm import Vllm
from tests.support import MODEL, OTHER_SECRET, SECRET, SMALL_MODEL, Cli, load

gc.set_threshold(100_000)  # as the command line does
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def _free_models():
    yield
    load.cache_clear()
    gc.collect()


@pytest.fixture(scope="session", autouse=True)
def _share_tokenizers():
    """Each of hundreds of homes would read and fingerprint one of the same two."""
    read, known = Tokenizer.__init__, {}

    def share(self, source, revision=None):
        if (source, revision) in known:
            self.__dict__ = known[source, revision]
            return
        read(self, source, revision)
        if source in (MODEL, SMALL_MODEL):
            known[source, revision] = vars(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tokenizer, "__init__", share)
        yield


@pytest.fixture(scope="session")
def tokenizer():
    return Tokenizer(MODEL)


@pytest.fixture
def home(tmp_path):
    """The default mark under the tests' secret, so that verdicts are the same in every run."""
    return make_home(tmp_path / "home", SECRET)


@pytest.fixture
def cli(home):
    return Cli(home.path)


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """A running `dyemark up`."""
    home = make_home(tmp_path_factory.mktemp("stack"), SECRET)
    cli = Cli(home.path)
    with cli.serving("up") as (_, addresses):
        key = cli.json("keys", "gateway")["gateway_key"]
        client = openai.OpenAI(base_url=addresses["gateway_url"], api_key=key, max_retries=0)
        yield SimpleNamespace(home=home, cli=cli, client=client, key=key, **addresses)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def vllm(tmp_path_factory):
    """With so small a cache, a dozen long requests are preempted."""
    options = {
        "num-gpu-blocks-override": 8,
        "enable-auto-tool-choice": True,
        "tool-call-parser": "hermes",
        "enable-log-requests": True,
    }
    log, environment = tmp_path_factory.mktemp("vllm") / "log", {"DYEMARK_STEERING_LAYERS": "15,24"}
    with Vllm(log, SECRET, environment=environment, options=options) as engine:
        yield engine.wait_until_ready()


@pytest.fixture(scope="session")
def plain_vllm(tmp_path_factory):
    with Vllm(tmp_path_factory.mktemp("plain-vllm") / "log", None, plugin=False) as engine:
        yield engine.wait_until_ready()


@pytest.fixture(scope="session")
def parallel_vllm(tmp_path_factory):
    """Another model and secret, on two ranks, with a drafter, a reasoning parser and a fallback."""
    fingerprint = Tokenizer(SMALL_MODEL).fingerprint
    specs = [KeySpec(id=name, scheme="kgw", gamma=0.25, tokenizer=fingerprint) for name in "abc"]
    fallback = directive.seal(OTHER_SECRET, [Mark(key=specs[0], delta=40)])
    environment = {"DYEMARK_FALLBACK_DIRECTIVE": fallback, "DYEMARK_STEERING_LAYERS": "3"}
    options = {
        "chat-template": "{{ messages[0].content }}",
        "reasoning-parser": "olmo3",
        "tensor-parallel-size": 2,
        "distributed-executor-backend": "mp",
        "speculative-config": {"method": "ngram_gpu", "num_speculative_tokens": 2, "prompt_lookup_min": 1},
    }
    log = tmp_path_factory.mktemp("parallel-vllm") / "log"
    with Vllm(log, OTHER_SECRET, SMALL_MODEL, environment=environment, options=options) as engine:
        engine.keys = [OTHER_SECRET.key(spec) for spec in specs]
        yield engine.wait_until_ready()


@pytest.fixture
def provider():
    with third_party() as mock:
        yield mock
