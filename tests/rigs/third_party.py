import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def third_party():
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
