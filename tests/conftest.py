import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import openai
import pytest
from hypothesis import settings

from dyemark.home import Home
from dyemark.models.tokenizer import Tokenizer
from dyemark.settings import Layer
from dyemark_gateway.actions import homes
from tests.support import MODEL, SECRET, Cli

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tokenizer():
    return Tokenizer(MODEL)


def make_home(folder):
    """The default mark under the tests' secret, so that verdicts are the same in every run."""
    homes.init(Home(folder, {"DYEMARK_SECRET": SECRET.material.hex()}), MODEL, [Layer()])
    (folder / "dyemark.secret").write_text(SECRET.material.hex())
    return Home(folder, {})


@pytest.fixture
def home(tmp_path):
    return make_home(tmp_path / "home")


@pytest.fixture
def cli(home):
    return Cli(home.path)


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """A running `dyemark up`."""
    home = make_home(tmp_path_factory.mktemp("stack"))
    cli = Cli(home.path)
    with cli.serving("up") as (_, addresses):
        key = cli.json("keys", "gateway")["gateway_key"]
        client = openai.OpenAI(base_url=addresses["gateway_url"], api_key=key, max_retries=0)
        yield SimpleNamespace(home=home, cli=cli, client=client, key=key, **addresses)


@pytest.fixture
def provider():
    """A third party's OpenAI-style API. Set `answer` to a function from a body to a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            mock.requests.append((self.headers, body))
            status, reply = mock.answer(body)
            data = reply.encode() if isinstance(reply, str) else json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    def completion(text, finish="stop"):
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
        usage = {"prompt_tokens": 7, "completion_tokens": 11, "total_tokens": 18}
        return 200, {"id": "call-1", "model": "rival-2", "created": 1, "choices": [choice], "usage": usage}

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(128)
        mock = SimpleNamespace(
            url=f"http://127.0.0.1:{server.server_port}/v1",
            requests=[],
            completion=completion,
            answer=lambda _: completion("Hello."),
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield mock
        server.shutdown()
