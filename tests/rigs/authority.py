"""A real RFC 3161 authority: `openssl ts` behind HTTP."""

import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

_SETTINGS = """[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = leaf.pem
signer_key = leaf.key
signer_digest = sha256
default_policy = 1.2.3
digests = sha256
ess_cert_id_alg = sha256
"""


@contextmanager
def authority(folder):
    def openssl(line, given=None):
        return subprocess.run(
            ["openssl", *line.split()], cwd=folder, input=given, capture_output=True, check=True
        ).stdout

    folder.mkdir()
    (folder / "tsa.cnf").write_text(_SETTINGS)
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    openssl(f"{new} -subj /CN=root -keyout root.key -out root.pem")
    openssl(
        f"{new} -subj /CN=clock -keyout leaf.key -out leaf.pem -CA root.pem -CAkey root.key "
        "-addext extendedKeyUsage=critical,timeStamping -addext basicConstraints=CA:FALSE"
    )

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            (folder / "query").write_bytes(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(openssl("ts -reply -config tsa.cnf -queryfile query"))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/tsr", root=folder / "root.pem")
        server.shutdown()
