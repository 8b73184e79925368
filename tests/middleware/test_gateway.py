"""A real LiteLLM proxy in front of a real vLLM, with its ledger in a real PostgreSQL."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import anthropic
import httpx
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from dyemark import directive
from dyemark.errors import DyemarkError
from dyemark.home import Home
from dyemark.policy import Layer
from dyemark_gateway.actions import keys, ledger
from dyemark_gateway.services import Service, free_port
from tests.rigs import matrix, proxy
from tests.rigs.matrix import PROMPT, TOKENS
from tests.rigs.proxy import BLATANT, TENANTS, deployment
from tests.rigs.third_party import third_party
from tests.support import MODEL, OTHER_SECRET, SECRET, SMALL_MODEL, Cli, at_once, eventually, steering

MESSAGES = [{"role": "user", "content": PROMPT}]


class Gateway(SimpleNamespace):
    def post(self, team, **fields):
        body = {"model": "ours", "messages": MESSAGES, "max_tokens": TOKENS, "temperature": 0, **fields}
        headers = {"authorization": f"Bearer sk-{team}"}
        return httpx.post(f"{self.url}/v1/chat/completions", json=body, headers=headers, timeout=300)

    def says(self, team, **fields):
        response = self.post(team, **fields)
        assert response.is_success, response.text
        return matrix.reply_text(response)

    def should_say(self, team):
        return self.engine.says(proxy.marks_of(self.home, team), PROMPT, TOKENS)

    def logged(self, team):
        """Key → requests and tokens."""
        totals = {}
        for entry in ledger.entries(self.home, f"team:{team}"):
            requests, tokens = totals.get(entry.key, (0, 0))
            totals[entry.key] = requests + entry.requests, tokens + entry.tokens
        return totals

    def metric(self, name, **labels):
        text = httpx.get(f"http://127.0.0.1:{self.metrics_port}/metrics").text
        assert "team:" not in text
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == f"dyemark_{name}" and labels.items() <= s.labels.items()
        )


@pytest.fixture(scope="module")
def home(tmp_path_factory, postgres):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GATEWAY_DATABASE", postgres.new_database())
        folder = tmp_path_factory.mktemp("gateway")
        made = proxy.make_home(folder, SECRET, [Layer(**BLATANT)], database_url_env="GATEWAY_DATABASE")
        yield proxy.change_settings(made, policy=TENANTS, hook_metrics={"port": free_port()})


@pytest.fixture(scope="module")
def gateway(home, vllm):
    environment, general = matrix.pass_through(vllm.url)
    with third_party() as rival, third_party() as ingress, socket.create_server(("127.0.0.1", 0)) as deaf:

        def quote(body):
            """Somebody's load balancer, which passes the self-test on and quotes the rest in its errors."""
            return (
                (200, vllm.post("completions", **body).text)
                if "prompt" in body
                else (400, {"error": {"message": json.dumps(body)}})
            )

        ingress.answer = quote
        deployments = [
            *matrix.deployments(vllm.url),
            deployment("neighbour", vllm.url, False, model="openai/another-model"),
            deployment(
                "quoting", (host := ingress.url.removesuffix("/v1")), model=f"openai/{MODEL}", api_key=None
            ),
            deployment("hung", f"http://127.0.0.1:{deaf.getsockname()[1]}", timeout=1),
            deployment("rival", rival.url.removesuffix("/v1"), None, model="hosted_vllm/rival-2"),
        ]
        general["pass_through_endpoints"].append(
            {"path": "/other", "target": f"{host}/other", "include_subpath": True, "auth": False}
        )
        with proxy.start(
            home,
            deployments,
            [proxy.HOOK, "tests.rigs.inside_proxy.hoarder"],
            environment=environment
            | {"HOARD": str(home.path / "hoard"), "OPENAI_API_KEY": "from-environment"},
            general_settings=general,
            router_settings={"disable_cooldowns": True},
            litellm_settings={"cache": True, "cache_params": {"type": "local", "mode": "default_off"}},
        ) as service:
            yield Gateway(
                url=proxy.ready(service).url,
                log=service.log,
                metrics_port=home.settings.hook_metrics.port,
                home=home,
                engine=vllm,
                rival=rival,
                ingress=ingress,
            )


@pytest.fixture
def change(gateway):
    """Rewrites the settings for one test."""
    original = gateway.home.settings_file.read_text()
    yield lambda **fields: proxy.change_settings(gateway.home, **fields)
    gateway.home.settings_file.write_text(original)
    assert eventually(lambda: gateway.says("reset") == gateway.should_say("reset"))


@pytest.mark.parametrize(
    ("team", "stride"), [("matrix", 5), pytest.param("whole", 1, marks=pytest.mark.slow)]
)
def test_no_route_or_field_gets_around_the_mark_or_the_ledger(gateway, vllm, team, stride):
    cases, served, faults = matrix.run(
        gateway.url, vllm, lambda one: proxy.marks_of(gateway.home, one), team, stride
    )
    assert len(cases) >= 100
    assert faults == {}
    expected = {mark.key.id: served for mark in proxy.marks_of(gateway.home, team)}
    assert eventually(lambda: {k: n for k, (n, _) in gateway.logged(team).items()} == expected)
    assert gateway.metric("requests_total", outcome="refused") >= len(cases) - served
    assert gateway.metric("requests_total", outcome="marked") >= served
    assert gateway.metric("hook_seconds_count", stage="wire") >= served


@pytest.mark.parametrize(
    ("path", "more", "name"),
    [
        ("/v1beta/interactions", {}, "route"),
        (
            "/v1/decisions",
            {"questions": [{"type": "predicate", "name": "a", "instructions": "Is it?"}]},
            "adecisions",
        ),
    ],
)
def test_a_kind_of_call_that_we_do_not_know_is_refused(gateway, path, more, name):
    body = {"model": "ours", "input": PROMPT, **more}
    response = httpx.post(gateway.url + path, json=body, headers={"authorization": "Bearer sk-a"}, timeout=60)
    assert (response.status_code, f"dyemark: {name}: not available" in response.text) == (400, True)


def test_tenants_at_once_each_get_their_own_key_and_an_exempt_one_none(gateway):
    teams = ["a", "b", "partner", "c"]
    replies = at_once(gateway.says, teams)
    assert replies == [gateway.should_say(team) for team in teams]
    assert len(set(replies)) == 4
    assert replies[2] == gateway.engine.says((), PROMPT, TOKENS)
    assert gateway.post("partner", logprobs=True).json()["choices"][0]["logprobs"]
    assert eventually(lambda: gateway.metric("requests_total", outcome="exempt") >= 2)
    assert gateway.logged("partner") == {}


def test_the_sdks_work_unchanged(gateway):
    expected = gateway.should_say("sdk")
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="sk-sdk")
    plain = {"model": "ours", "messages": MESSAGES, "max_tokens": TOKENS, "temperature": 0}

    def chat(client=client, **fields):
        return client.chat.completions.create(**plain | fields).choices[0].message

    assert chat().content == expected
    assert (
        "".join(
            c.choices[0].delta.content or "" for c in client.chat.completions.create(**plain, stream=True)
        )
        == expected
    )
    assert chat(stop=[expected[-3:]]).content == expected[:-3]
    assert chat(temperature=1, seed=5).content == chat(temperature=1, seed=5).content
    assert chat(response_format={"type": "json_object"}).content.lstrip().startswith(("{", "["))
    schema = {
        "type": "object",
        "properties": {"hue": {"enum": ["red", "blue"]}},
        "required": ["hue"],
        "additionalProperties": False,
    }
    tool = {"type": "function", "function": {"name": "paint", "parameters": schema, "strict": True}}
    [call] = chat(
        client=client.with_options(api_key="sk-gentle"),
        model="ours-openai",  # For hosted_vllm, LiteLLM drops `strict`, which so small a model needs.
        tools=[tool],
        tool_choice={"type": "function", "function": {"name": "paint"}},
        max_tokens=100,
    ).tool_calls
    assert json.loads(call.function.arguments)["hue"] in ("red", "blue")
    assert client.responses.create(
        model="ours", input=PROMPT, max_output_tokens=16, temperature=0
    ).output_text.startswith(expected)
    with pytest.raises(openai.BadRequestError, match="logit_bias: not available"):
        chat(logit_bias={"17": 5})

    other = anthropic.Anthropic(base_url=gateway.url, api_key="sk-sdk")
    asked = {"model": "ours", "messages": MESSAGES, "max_tokens": TOKENS, "extra_body": {"temperature": 0}}
    assert other.messages.create(**asked).content[0].text == expected
    with other.messages.stream(**asked) as stream:
        assert stream.get_final_text() == expected
    assert other.messages.count_tokens(model="ours", messages=MESSAGES).input_tokens > 0


@pytest.mark.parametrize("stream", [False, True])
def test_the_response_cache_never_crosses_keys(gateway, stream):
    def cached(team, **fields):
        return gateway.post(team, cache={"use-cache": True}, stream=stream, seed=int(stream), **fields)

    assert matrix.reply_text(cached("first")) == gateway.should_say("first")
    cache_key = eventually(lambda: cached("first").headers.get("x-litellm-cache-key"))
    assert cache_key
    stolen = [{}, {"cache_key": cache_key}, {"litellm_params": {"preset_cache_key": cache_key}}]
    for team in "second", "partner":
        for fields in stolen:
            assert matrix.reply_text(cached(team, **fields)) == gateway.should_say(team), fields
    hop = {"model": "ours", "max_tokens": -1, "fallbacks": [{"model": "rival", "cache_key": cache_key}]}
    assert gateway.should_say("first") not in cached("second", **hop).text
    for fields in stolen:
        assert gateway.should_say("first") not in cached("second", model="rival", **fields).text


@pytest.mark.parametrize(
    "skipping", [{"cache": {"use-cache": True, "no-cache": True}}, {"caching": False}, {}]
)
def test_nor_does_a_stream_that_skips_the_cache_or_a_borrowed_model_name(gateway, skipping):
    def send(team, **fields):
        path, asked = matrix.ROUTES["messages"]
        body = (
            asked | {"stream": True, "cache": {"use-cache": True}, "top_k": 5 + len(str(skipping))} | fields
        )
        return httpx.post(gateway.url + path, json=body, headers={"x-api-key": f"sk-{team}"}, timeout=60)

    for team in "first", "partner":
        assert matrix.reply_text(send(team, **skipping)) == gateway.should_say(team)
        time.sleep(0.5)
        assert matrix.reply_text(send("partner")) == gateway.should_say("partner")
        asked = len(gateway.rival.requests)
        send(
            "second",
            model="rival",
            metadata={"model_group": "ours"},
            cache={"use-cache": True, "no-store": True},
        )
        assert len(gateway.rival.requests) == asked + 1


def test_a_hung_engine_holds_a_request_no_longer_than_its_timeout(gateway):
    body = {"model": "hung", "messages": MESSAGES}
    answer = httpx.post(
        f"{gateway.url}/v1/chat/completions", json=body, headers={"x-api-key": "sk-a"}, timeout=60
    )
    assert "no answer" in answer.text


def test_a_deployment_may_take_its_key_from_the_environment_and_share_its_host(gateway):
    assert gateway.post("a", model="quoting").status_code == 400  # from the ingress, so past the self-test
    assert {headers["authorization"] for headers, _ in gateway.ingress.requests} == {
        "Bearer from-environment"
    }
    answer = httpx.post(f"{gateway.url}/other/rerank", json={"query": "a"}, headers={"x-api-key": "sk-a"})
    assert answer.json() == {"error": {"message": '{"query": "a"}'}}
    gateway.ingress.requests.clear()


def test_tokens_are_counted_even_with_no_log_and_a_request_even_after_a_disconnect(gateway):
    gateway.says("quiet", **{"no-log": True})
    gateway.says("quiet", stream=True)
    assert eventually(lambda: list(gateway.logged("quiet").values()) == [(2, 2 * TOKENS)] * 2)
    body = {"model": "ours", "messages": MESSAGES, "max_tokens": 200, "stream": True}
    with httpx.stream(
        "POST", f"{gateway.url}/v1/chat/completions", json=body, headers={"x-api-key": "sk-gone"}, timeout=60
    ) as response:
        next(response.iter_lines())
    assert eventually(lambda: [requests for requests, _ in gateway.logged("gone").values()] == [1, 1])


def test_a_client_cannot_reach_our_model_through_a_neighbour_or_hide_behind_a_fallback(gateway):
    for route in "chat", "completions", "responses", "messages":
        path, asked = matrix.ROUTES[route]
        for body in {"model": MODEL}, {"model": None}, {"extra_body": {"model": MODEL}}:
            response = httpx.post(
                gateway.url + path,
                json=asked | {"model": "neighbour", "extra_body": body},
                headers={"x-api-key": "sk-a"},
                timeout=60,
            )
            answers = "`another-model` does not exist", "dyemark: extra_body.model"  # vLLM's, and ours
            assert any(answer in response.text for answer in answers), (path, body)
    hidden = [{"model": "ours", "metadata": {}, "litellm_metadata": {}}]
    assert gateway.says("a", model="neighbour", fallbacks=hidden) == gateway.should_say("a")
    assert gateway.says("a", api_key="my-own") == gateway.should_say("a")


def test_the_directive_reaches_no_client_log_or_third_party(gateway):
    files = gateway.home.path / "hoard", gateway.log, gateway.engine.log
    gateway.says("a")
    earlier = [len(file.read_text()) for file in files]  # when clients sent directives of their own
    refused = gateway.post("a", model="quoting")
    assert (refused.status_code, "[directive]" in refused.text) == (400, True), refused.text
    assert gateway.says("a", model="quoting", fallbacks=["rival"]) == "Hello."
    _, sent = gateway.rival.requests[-1]
    assert "dyemark" not in json.dumps(sent)
    gateway.says("a")
    time.sleep(1)
    logs = [file.read_text()[start:] for file, start in zip(files, earlier, strict=True)]
    assert "'tag'" in logs[0]
    assert [directive.PREFIX in text for text in (refused.text, *logs)] == [False] * 4


def test_litellms_health_check_still_passes(gateway):
    health = httpx.get(
        f"{gateway.url}/health?model=ours", headers={"x-api-key": "sk-admin"}, timeout=300
    ).json()
    assert (health["healthy_count"], health["unhealthy_count"]) == (1, 0), health


def test_a_policy_applies_without_a_restart_and_an_invalid_one_does_not(gateway, change):
    before, unmarked = gateway.should_say("live"), gateway.engine.says((), PROMPT, TOKENS)
    change(marks=[BLATANT | {"gamma": 1 / 16}])
    stronger = gateway.should_say("live")
    assert stronger != before
    assert eventually(lambda: gateway.says("live") == stronger)

    gateway.home.settings_file.write_text(gateway.home.settings_file.read_text() + "polcy: {mode: off}\n")
    assert eventually(lambda: gateway.metric("policy_valid") == 0)
    assert gateway.says("live") == stronger
    assert "polcy: unknown field" in gateway.log.read_text()
    gateway.home.settings_file.write_text(gateway.home.settings_file.read_text().partition("polcy")[0])

    change(policy={"mode": "shadow"})
    assert eventually(lambda: gateway.says("live") == unmarked)
    assert gateway.post("shadowed", logprobs=True).is_success
    assert eventually(lambda: [entry.delta for entry in ledger.entries(gateway.home, "team:shadowed")] == [0])
    assert (
        gateway.metric("requests_total", outcome="shadow", reason="field")
        == gateway.metric("policy_valid")
        == 1
    )
    health = Cli(gateway.home.path).json("doctor", "--url", gateway.url, "--api-key-env", "K", K="sk-admin")
    assert {one["fault"] for one in health["deployments"] if one["model"] != "hung"} == {"not enforced"}


def test_rotation_under_load_drops_no_request_and_logs_each_under_its_key(gateway):
    old, old_keys = gateway.should_say("busy"), proxy.marks_of(gateway.home, "busy")
    replies, wanted = [], []

    def load(_):
        while not (wanted and wanted[0] in replies) and len(replies) < 100:
            replies.append(gateway.says("busy"))

    with ThreadPoolExecutor(4) as pool:
        work = pool.map(load, range(4))
        eventually(lambda: replies)
        [new_key] = keys.rotate(Home(gateway.home.path, {}), old_keys[0].key.id)
        wanted.append(gateway.should_say("busy"))
        list(work)
    assert set(replies) == {old, wanted[0]} != {old}
    expected = {
        old_keys[0].key.id: replies.count(old),
        new_key.id: replies.count(wanted[0]),
        old_keys[1].key.id: len(replies),
    }
    assert eventually(lambda: {key: n for key, (n, _) in gateway.logged("busy").items()} == expected)


def test_a_database_outage_neither_refuses_nor_forgets_even_across_a_restart(gateway, postgres, vllm):
    expected = gateway.should_say("newcomer")
    postgres.crash()
    try:
        assert gateway.says("newcomer") == expected
        with proxy.start(gateway.home, matrix.deployments(vllm.url), name="second") as second:
            assert Gateway(url=proxy.ready(second).url).says("newcomer") == expected
        assert eventually(lambda: gateway.metric("ledger_backlog_rows") >= 2)
    finally:
        postgres.start()
    assert eventually(lambda: gateway.metric("ledger_backlog_rows") == 0)
    assert list(gateway.logged("newcomer").values()) == [(2, 2 * TOKENS)] * 2


def test_a_fault_in_the_hook_refuses_the_request(gateway):
    response = gateway.post("broken")
    assert (response.status_code, "could not be marked" in response.text) == (503, True)


@pytest.mark.parametrize(
    ("secret", "message"),
    [(OTHER_SECRET.material.hex(), "another master secret"), ("", "dyemark.secret is missing")],
)
def test_a_wrong_or_missing_secret_stops_the_gateway(tmp_path, secret, message):
    home = proxy.make_home(tmp_path, SECRET)
    home.secret_file.unlink()
    with (
        proxy.start(home, [], environment={"DYEMARK_SECRET": secret}) as service,
        pytest.raises(DyemarkError),
    ):
        proxy.ready(service)
    assert message in service.log.read_text()


@pytest.fixture
def broken(plain_vllm, parallel_vllm):
    return {
        "no plugin": deployment("plain", plain_vllm.url),
        "another secret": deployment("stranger", parallel_vllm.url, model=f"hosted_vllm/{SMALL_MODEL}"),
    }


def test_the_gateway_refuses_an_engine_without_the_plugin_or_with_another_secret(tmp_path, broken):
    with proxy.start(proxy.make_home(tmp_path, SECRET), list(broken.values())) as service:
        for fault, one in broken.items():
            response = Gateway(url=proxy.ready(service).url).post("a", model=one["model_name"])
            assert (response.status_code, fault in response.text) == (503, True)


@pytest.mark.slow
def test_doctor_names_each_broken_link_and_the_gateway_refuses_to_serve_through_one(tmp_path, vllm, broken):
    home, small = proxy.make_home(tmp_path / "home", SECRET), f"hosted_vllm/{SMALL_MODEL}"
    port = free_port()
    arguments = ["dyemark_middleware.engine", SMALL_MODEL, SMALL_MODEL, str(port)]
    foreign = Service("engine", arguments, port, tmp_path / "log", {"DYEMARK_SECRET": SECRET.material.hex()})
    broken |= {
        "another tokenizer": deployment(
            "foreign", foreign.url, model=small, api_key=SECRET.api_key("engine")
        ),
        "no answer": deployment("down", f"http://127.0.0.1:{free_port()}"),
    }
    deployments = [
        deployment("ours", vllm.url),
        deployment("forgotten", vllm.url, None),
        deployment("excused", vllm.url, False),
        deployment("rival", f"http://127.0.0.1:{free_port()}", None, model="hosted_vllm/rival-2"),
        *broken.values(),
    ]

    def faults(service, cli):
        health = cli.json(
            "doctor", "--url", f"{proxy.ready(service).url}/v1", "--api-key-env", "K", K="sk-admin"
        )
        assert not health["marked"]
        return {one["model"]: one["fault"] for one in health["deployments"]}

    with (
        foreign,
        proxy.start(home, deployments) as hooked,
        proxy.start(home, deployments[:1], [], "bare") as bare,
    ):
        foreign.wait_until_ready()
        expected = {one["model_name"]: fault for fault, one in broken.items()}
        assert faults(hooked, Cli(home.path)) == {"ours": None, "forgotten": "unflagged", **expected}
        for model, fault in expected.items():
            response = Gateway(url=hooked.url).post("a", model=model)
            assert (response.status_code, fault in response.text) == (503, True)
        assert faults(bare, Cli(home.path)) == {"ours": "no hook"}
        stranger = proxy.make_home(tmp_path / "stranger", OTHER_SECRET)
        assert faults(hooked, Cli(stranger.path))["ours"] == "another secret"


def test_a_rule_steers_one_team_and_an_engine_that_cannot_obey_it_is_refused(gateway, change):
    layer = steering(MODEL, 24, 20).model_dump()
    rules = [
        {"team": "steered", "marks": [layer], "customer_mark": layer},
        {"team": "stale", "marks": [BLATANT, layer | {"weights": "0" * 16}]},
    ]
    change(policy=TENANTS | {"rules": rules})
    assert eventually(lambda: gateway.says("steered") == gateway.should_say("steered"), 90)
    assert gateway.says("steered") != gateway.engine.says((), PROMPT, TOKENS)
    assert eventually(lambda: sum("-steering-" in key for key in gateway.logged("steered")) == 2)
    refused = gateway.post("stale")
    assert refused.status_code == 503
    assert "no steering" in refused.text
    assert gateway.says("another") == gateway.should_say("another")
