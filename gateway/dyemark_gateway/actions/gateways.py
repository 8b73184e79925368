"""The live gateway."""

from dyemark.errors import InputError
from dyemark.home import Home
from dyemark.marks import Record
from dyemark.settings import Endpoint, api_key_from
from dyemark_detectors.doctor import Checkup, Doctor


class Health(Record):
    marked: bool
    """Whether every deployment of our model returned marked text."""
    gateway: str
    deployments: list[Checkup]


def doctor(home: Home, gateway: Endpoint | None = None) -> Health:
    """The gateway that is given, or that of the settings, or the one that `up` runs in this home."""
    home.house_keys()  # refuses a wrong secret or tokenizer
    gateway = gateway or home.settings.gateway
    if gateway is None:
        if not home.gateway_file.exists():
            raise InputError(
                "no gateway is known; give --url, set `gateway` in dyemark.yaml, or run `dyemark up`"
            )
        gateway = Endpoint(url=home.gateway_file.read_text())
    key = api_key_from(gateway.api_key_env) if gateway.api_key_env else home.secret.api_key("gateway")
    checkups = Doctor(gateway.url, key, home.secret, home.tokenizer).examine([home.settings.model])
    return Health(marked=all(one.marked for one in checkups), gateway=gateway.url, deployments=checkups)
