"""A LiteLLM proxy set up as an operator would, with several tenants."""

import yaml

from benchmarks.harness import MODEL, ROOT
from dyemark import directive
from dyemark.home import Home
from dyemark.policy import Layer
from dyemark_gateway import launcher
from dyemark_gateway.actions import homes
from dyemark_gateway.services import free_port
from dyemark_middleware.policy import Caller, Decider

HOOK = "dyemark_middleware.hook.callback"
BLATANT = {"scheme": "kgw", "gamma": 1 / 32, "delta": 30}
"""Under this mark, a few greedy tokens tell any two sets of keys apart."""
TENANTS = {
    "customer_keys": "all",
    "customer_mark": BLATANT,
    "rules": [
        {"team": "partner", "exempt": True},
        {"team": "gentle", "marks": [{"delta": 1}], "customer_keys": "none"},
    ],
}


def make_home(folder, secret, layers=(), model=MODEL, **settings):
    homes.init(
        Home(folder, {"DYEMARK_SECRET": secret.material.hex()}), model, layers or [Layer()], **settings
    )
    (folder / "dyemark.secret").write_text(secret.material.hex())
    return Home(folder, {})


def change_settings(home, **fields):
    """Returns the home as a new command would find it."""
    home.settings_file.write_text(yaml.safe_dump(yaml.safe_load(home.settings_file.read_text()) | fields))
    return Home(home.path, {})


def marks_of(home, team):
    """What the policy gives a team on the model `ours`."""
    home = Home(home.path, {})
    return directive.unseal(
        home.secret, Decider(home.settings, home.keyring()).decide(Caller(team), "ours").directive
    )


def deployment(name, url, flag=True, model=f"hosted_vllm/{MODEL}", info=None, **params):
    return {
        "model_name": name,
        "litellm_params": {"model": model, "api_base": f"{url}/v1", "api_key": "none", **params},
        "model_info": {"id": f"{name}-id", **({} if flag is None else {"dyemark": flag}), **(info or {})},
    }


def start(home, deployments, callbacks=(HOOK,), name="gateway", environment=None, port=None, **sections):
    config = {
        "model_list": deployments,
        "litellm_settings": {"callbacks": list(callbacks)},
        "general_settings": {"custom_auth": "tests.rigs.inside_proxy.login"},
        "router_settings": {"num_retries": 0},
    }
    for section, fields in sections.items():
        config[section] |= fields
    home.run_folder.mkdir(exist_ok=True)
    environment = {"PYTHONPATH": str(ROOT), "LITELLM_MASTER_KEY": "sk-" + "7f3a" * 8, **(environment or {})}
    return launcher.start_proxy(home, config, port or free_port(), environment, name)


def ready(proxy):
    return proxy.wait_until_ready("/health/liveliness")
