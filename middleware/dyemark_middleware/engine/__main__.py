"""The marking engine, as `dyemark up` starts it: `python -m dyemark_middleware.engine SOURCE NAME PORT`."""

import sys

import uvicorn

from dyemark.errors import DyemarkError
from dyemark_middleware.directives import engine_secret
from dyemark_middleware.engine.server import create_app

source, name, port = sys.argv[1:]
try:
    app = create_app(source, name, engine_secret())
except DyemarkError as error:
    print(error, file=sys.stderr)
    sys.exit(error.exit_status)
# Longer than LiteLLM keeps a connection, or it may send a request on one that is just being closed.
uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning", timeout_keep_alive=75)
