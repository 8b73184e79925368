import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def third_party():
    """A third party's OpenAI-style API. Set `answer` to a function from a body to a status and a body.

    Headers may follow those two, and a body may be an iterator of bytes.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            mock.requests.append((self.headers, body))
            mock.paths.append(self.path)
            status, reply, *headers = mock.answer(body)
            if not isinstance(reply, Iterator):
                reply = [reply.encode() if isinstance(reply, str) else json.dumps(reply).encode()]
            with suppress(ConnectionError):
                self.send_response(status)
                for header in {"content-type": "application/json", **dict(*headers)}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.writelines(reply)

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
            paths=[],
            completion=completion,
            answer=lambda _: completion("Hello."),
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield mock
        server.shutdown()
