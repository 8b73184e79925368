"""vLLM on a CPU, from the environment that `make test` installs."""

import json
from functools import cache

import httpx

from benchmarks.harness import MODEL, ROOT
from dyemark import directive
from dyemark_gateway.services import HOST, Service, free_port

FOLDER = ROOT / "build" / "vllm"
PYTHON = str(FOLDER / "bin" / "python")
ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": HOST,
    "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "75",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}
OPTIONS = {
    "host": HOST,
    "dtype": "float32",
    "max-model-len": 512,
    "max-num-seqs": 12,
    "max-num-batched-tokens": 128,
    "kv-cache-memory-bytes": 100_000_000,
    "enforce-eager": True,
    "compilation-config": {"custom_ops": ["none"]},
    "kernel-config": {"enable_jit_warmup": False},
    "distributed-executor-backend": "uni",
}


class Vllm(Service):
    def __init__(self, log, secret, model=MODEL, plugin=True, environment=None, options=None):
        self.model, self.secret, port = model, secret, free_port()
        arguments = ["vllm.entrypoints.cli.main", "serve", model]
        for name, value in (OPTIONS | {"port": port} | (options or {})).items():
            if value is not False:
                arguments += [f"--{name}"] if value is True else [f"--{name}", json.dumps(value).strip('"')]
        environment = ENVIRONMENT | {
            "PYTHONPATH": str(FOLDER / "plugin") if plugin else "",
            "DYEMARK_SECRET": secret.material.hex() if secret else "",
            **(environment or {}),
        }
        super().__init__("vLLM", arguments, port, log, environment, PYTHON)
        self.says = cache(self._says)

    def post(self, path, marks=None, **fields):
        if marks is not None:
            fields["vllm_xargs"] = {"dyemark": directive.seal(self.secret, marks)}
        body = json.dumps({"model": self.model, "temperature": 0, **fields})
        headers = {"content-type": "application/json"}
        return httpx.post(f"{self.url}/v1/{path}", content=body, headers=headers, timeout=600)

    def choices(self, marks, prompt, **fields):
        response = self.post("completions", marks, prompt=prompt, return_token_ids=True, **fields)
        assert response.is_success, response.text
        return response.json()["choices"]

    def _says(self, marks, prompt, max_tokens, chat=True):
        """The greedy reply under exactly these marks: what a gateway's client must get."""
        if not chat:
            return self.choices(marks, prompt, max_tokens=max_tokens)[0]["text"]
        messages = [{"role": "user", "content": prompt}]
        response = self.post("chat/completions", marks, messages=messages, max_tokens=max_tokens)
        return response.json()["choices"][0]["message"]["content"]

    def metric(self, name):
        lines = httpx.get(f"{self.url}/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"vllm:{name}{{"))
