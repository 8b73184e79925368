"""An engine with no model, for load: it opens each directive as the plugin does, and notes what it served.

`python -m benchmarks.stand_in PORT`
"""

import json
import sys
from collections import Counter

from aiohttp import web

from benchmarks.harness import MODEL
from dyemark.models.tokenizer import Tokenizer
from dyemark_middleware.directives import Directives, engine_secret

CHUNKS = 16
USAGE = {"prompt_tokens": 5, "completion_tokens": CHUNKS, "total_tokens": 5 + CHUNKS}
HEAD = {"id": "chatcmpl-1", "created": 1, "model": MODEL}

directives = Directives(engine_secret(), Tokenizer(MODEL).fingerprint)
served: Counter[str] = Counter()
"""By the prompt, which names the caller, and the keys."""


def keys_of(body: dict) -> list[str]:
    return [key.spec.id for key, _ in directives.layers(body.get("vllm_xargs"))]


async def complete(request: web.Request) -> web.Response:
    return web.json_response({"choices": [{"text": " ".join(keys_of(await request.json()))}]})


async def chat(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    served[" ".join([body["messages"][0]["content"], *keys_of(body)])] += 1
    if not body.get("stream"):
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": "word " * CHUNKS},
            "finish_reason": "stop",
        }
        return web.json_response({**HEAD, "object": "chat.completion", "choices": [choice], "usage": USAGE})
    choices = [{"index": 0, "delta": {"content": "word "}}] * CHUNKS + [
        {"index": 0, "delta": {}, "finish_reason": "stop"}
    ]
    events = [{"choices": [choice]} for choice in choices] + [{"choices": [], "usage": USAGE}]
    lines = [json.dumps({**HEAD, "object": "chat.completion.chunk", **event}) for event in events]
    return web.Response(
        text="".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]), content_type="text/event-stream"
    )


async def take(_: web.Request) -> web.Response:
    taken = dict(served)
    served.clear()
    return web.json_response(taken)


if __name__ == "__main__":
    app = web.Application()
    app.add_routes(
        [
            web.post("/v1/completions", complete),
            web.post("/v1/chat/completions", chat),
            web.get("/served", take),
        ]
    )
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
