"""The control API."""

import pytest

from dyemark.findings import Finding
from dyemark.store.findings import add_finding
from tests.rigs.api import LOOPBACK, caller
from tests.rigs.books import made_up
from tests.rigs.proxy import change_settings


def test_every_route_takes_a_token_and_every_change_the_admins(home):
    nobody, reader = caller(home, None), caller(home, "read")
    paths = nobody.get("/openapi.json").json()["paths"]
    routes = [
        (verb, path.replace("{", "").replace("}", ""))
        for path in paths
        for verb in paths[path]
        if "/v1/" in path
    ]
    assert len(routes) > 15
    for verb, path in routes:
        assert nobody.request(verb, path).status_code == 401
        assert (reader.request(verb, path).status_code == 403) == (
            verb != "get" or path.endswith(("dry-run", "bundle"))
        )
    assert [
        one.get("/metrics").status_code
        for one in (nobody, caller(home, None, False), caller(home, "read", False))
    ] == [200, 401, 200]
    assert nobody.get("/metrics", headers={"host": "rebound.example"}).status_code == 400
    assert nobody.post("/v1/works", content=b" " * 5_000_000).status_code == 413


def test_a_suspect_from_adding_to_removing(home, provider):
    api = caller(home := change_settings(home, control=LOOPBACK))
    assert (
        api.post("/v1/suspects", json={"name": "rival", "model": "m", "url": provider.url}).status_code == 201
    )
    assert api.post("/v1/suspects/rival/pause").json()["state"] == "paused"
    assert api.post("/v1/suspects/rival/probe").json()["share"] == pytest.approx(1e-6)
    assert api.post("/v1/suspects/rival/probe").status_code == 400
    assert api.get("/v1/suspects/rival/dry-run").json()["until_tokens"] == 20_000
    fields = {
        "origin": "probe",
        "suspect": "rival",
        "verdict": "detected",
        "method": "m",
        "calibrated": True,
        "key": "k",
    }
    made = [add_finding(home.database, Finding(tokens=1, threshold=1, **fields)).id for _ in range(5)]
    pages = [api.get("/v1/findings", params={"limit": 2, "offset": offset}).json() for offset in (0, 2, 4)]
    assert [one["id"] for page in pages for one in page["items"]] == made[::-1]
    assert [page["next_offset"] for page in pages] == [2, 4, None]
    api.delete("/v1/suspects/rival")
    assert api.get("/v1/suspects/rival").status_code == 404
    alerting = 'dyemark_suspect_alerting{calibrated="true",method="m",suspect="rival"}'
    assert f"{alerting} 1.0" in api.get("/metrics").text
    assert (
        api.post(f"/v1/findings/{made[-1]}/acknowledge", json={"note": "ok"}).json()["acknowledgement"][
            "note"
        ]
        == "ok"
    )
    assert f"{alerting} 0.0" in api.get("/metrics").text


def test_a_caller_reaches_no_private_address_and_no_unrelated_secret(home, provider, monkeypatch):
    for name in (
        "RIVAL_KEY",
        "OTHERS_KEY",
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "AZURE_API_KEY",
        "GEMINI_API_KEY",
    ):
        monkeypatch.setenv(name, f"hunter2-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Proxy-Token: hunter2\nAuthorization: Bearer hunter2")

    def add(home, **fields):
        return (
            caller(home)
            .post("/v1/suspects", json={"name": "s", "model": "m", "url": provider.url} | fields)
            .text
        )

    for url in (
        provider.url,
        provider.url.replace("127.0.0.1", "localhost"),
        provider.url.replace("127.0.0.1", "2130706433"),
    ):
        assert "address is private" in add(home, url=url)
    home = change_settings(
        home, control=LOOPBACK | {"api_keys": {"RIVAL_KEY": "127.0.0.1", "OTHERS_KEY": "other.example"}}
    )
    assert "control.api_keys" in add(home, api_key_env="OPENAI_API_KEY")
    assert "control.api_keys" in add(home, api_key_file="dyemark.secret")
    assert "only to other.example" in add(home, api_key_env="OTHERS_KEY")
    assert "sk-pasted" not in add(home, api_key_env="sk-pasted")
    assert provider.requests == []
    for name in "openai", "anthropic", "azure", "gemini", "deepseek", "openrouter":
        add(home, name=name, provider=name, schedule="never")
    assert len(provider.requests) == 6
    assert "hunter2" not in str([*provider.paths, *(str(headers) for headers, _ in provider.requests)])
    assert "hunter2" not in add(home, api_key_env="RIVAL_KEY")
    assert provider.requests[-1][0]["authorization"] == "Bearer hunter2-RIVAL_KEY"


def test_works_are_added_listed_and_removed(home):
    api = caller(home)
    assert api.post("/v1/works", json={"name": "a", "text": made_up("a")}).json()["added"] == 1
    [work] = api.get("/v1/works").json()["items"]
    assert api.delete(f"/v1/works/{work['id']}").json()["name"] == "a"
    assert api.get("/v1/works").json() == {"items": [], "next_offset": None}
