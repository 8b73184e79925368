"""Does traffic come back marked? Real requests through the live gateway, to each deployment of our model."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

from dyemark import self_test
from dyemark.directive import redact
from dyemark.errors import DyemarkError, InputError, first_line
from dyemark.keys import Secret
from dyemark.marks import DEPLOYMENT_FLAG, Record
from dyemark.models.tokenizer import Tokenizer
from dyemark.transcripts import Exchange
from dyemark_detectors.scoring import examine
from dyemark_detectors.tokens.weights import TokenWeights
from dyemark_detectors.weighing import Weigher

THRESHOLD = 1e-6
ATTEMPTS = 3
"""A reply can end too soon to show its mark."""

_REQUEST = {
    "prompt": "A list of unrelated words: apple river",
    "max_tokens": 32,
    "temperature": 1,
    "frequency_penalty": 2,
    "disable_fallbacks": True,
    "num_retries": 0,
    "cache": {"no-cache": True, "no-store": True},
}


class Unflagged(InputError):
    """The gateway protects no deployment."""


class Checkup(Record):
    model: str
    deployment: str
    marked: bool
    fault: self_test.Fault | None = None
    remedy: str | None = None
    log10_p: float | None = None
    """The evidence of the test mark in the replies."""


class Doctor:
    def __init__(self, url: str, api_key: str, secret: Secret, tokenizer: Tokenizer) -> None:
        self._url, self._secret, self._tokenizer = url, secret, tokenizer
        self._key = secret.key(self_test.doctors_mark(tokenizer.fingerprint).key)
        headers = {"authorization": f"Bearer {api_key}"}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=httpx.Timeout(300, connect=10))

    def examine(self, names: Collection[str]) -> list[Checkup]:
        """`names` are those under which our model could be served."""
        with self._http, ThreadPoolExecutor(8) as pool:
            if not (ours := list(_ours(self._deployments(), names))):
                raise Unflagged(
                    f"{self._url} lists no deployment of our model: {self_test.explain('unflagged')}"
                )
            return list(pool.map(self._check, ours))

    def _deployments(self) -> list[dict[str, Any]]:
        try:
            return list(self._http.get("/model/info").raise_for_status().json()["data"])
        except (httpx.HTTPError, LookupError, TypeError, ValueError) as error:
            raise DyemarkError(
                f"the gateway at {self._url} did not list its deployments ({first_line(error)}); "
                "check that it runs, and give its master key"
            ) from None

    def _check(self, deployment: dict[str, Any]) -> Checkup:
        info = deployment["model_info"]

        def result(fault: self_test.Fault | None, detail: str = "", log10_p: float | None = None) -> Checkup:
            return Checkup(
                model=deployment["model_name"],
                deployment=info["id"],
                marked=fault is None,
                fault=fault,
                remedy=fault and self_test.REMEDIES[fault] + (detail and f" ({detail})"),
                log10_p=log10_p,
            )

        # It may be a third party's, which must not be sent our proof.
        if not info.get(DEPLOYMENT_FLAG):
            return result("unflagged")
        # LiteLLM takes a deployment's ID for a model's name.
        body = {"model": info["id"], self_test.DOCTOR_FIELD: self._secret.api_key("doctor"), **_REQUEST}
        replies = []
        for _ in range(ATTEMPTS):
            try:
                response = self._http.post("/completions", json=body)
                if response.is_error:
                    for fault in self_test.REMEDIES:
                        if f"dyemark: {fault};" in response.text:
                            return result(fault)
                    said = redact(response.text).replace(body[self_test.DOCTOR_FIELD], "…")
                    return result("no answer", f"{response.status_code} {' '.join(said.split())[:200]}")
                replies.append(Exchange(prompt="", reply=response.json()["choices"][0]["text"]))
            except (httpx.HTTPError, LookupError, TypeError, ValueError) as error:
                return result("no answer", first_line(error))
            finding = examine(
                Weigher(self._tokenizer, TokenWeights(self._tokenizer)),
                replies,
                [self._key],
                THRESHOLD,
                origin="check",
            )
            if finding.verdict == "detected":
                return result(None, log10_p=finding.log10_p)
        # A hook that had seen these requests would have marked or refused them.
        return result("no hook", log10_p=finding.log10_p)


def _ours(deployments: list[dict[str, Any]], names: Collection[str]) -> Iterator[dict[str, Any]]:
    """The flagged ones, and those without a flag that serve the same model, or any at the same engine."""

    def target(deployment: dict[str, Any]) -> tuple[str, str | None]:
        params = deployment.get("litellm_params") or {}
        model, base = str(params.get("model")), params.get("api_base")
        return model.partition("/")[2] or model, base and base.rstrip("/")

    flagged = [target(one) for one in deployments if one["model_info"].get(DEPLOYMENT_FLAG)]
    models, bases = {*names, *(model for model, _ in flagged)}, {base for _, base in flagged if base}
    seen = set()
    for one in deployments:
        flag, (model, base) = one["model_info"].get(DEPLOYMENT_FLAG), target(one)
        if (flag or (flag is None and (model in models or base in bases))) and one["model_info"][
            "id"
        ] not in seen:
            seen.add(one["model_info"]["id"])
            yield one
