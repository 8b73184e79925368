"""The live gateway."""

import logging
from typing import Any

from dyemark.endpoints import Endpoint, api_key_from
from dyemark.errors import InputError, first_line
from dyemark.home import Home
from dyemark.marks import Record
from dyemark.store.heartbeats import beat, list_heartbeats
from dyemark_detectors.doctor import Checkup, Doctor, Unflagged

log = logging.getLogger(__name__)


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


def has_gateway(home: Home) -> bool:
    return home.settings.gateway is not None or home.gateway_file.exists()


def record_health(home: Home) -> None:
    """Run `doctor` for the watcher, and keep what it found for the metrics."""
    record: dict[str, Any]
    try:
        checkups = doctor(home).deployments
        answered = [one for one in checkups if one.fault != "no answer"]
        # A roll-out that has not begun is the operator's choice, and no fault.
        unmarked = [
            one for one in answered if not one.marked and (one.fault != "not enforced" or _enforcing(home))
        ]
        faults = [f"{one.model}: {one.fault}" for one in checkups if one in unmarked or one not in answered]
        record = {"unmarked": len(unmarked), "complete": len(answered) == len(checkups), "faults": faults}
    except Unflagged as error:
        record = {"unmarked": 1, "complete": True, "faults": [str(error)]}
    except Exception as error:  # Whatever it is, the last good result must not go on standing for this one.
        record = {"unmarked": 0, "complete": False, "faults": [first_line(error)]}
    if not record["complete"] and (last := list_heartbeats(home.database, "doctor").get("gateway")):
        record["unmarked"] = record["unmarked"] or last.record["unmarked"]  # Silence clears nothing.
    for fault in record["faults"]:
        log.warning("doctor: %s", fault)
    beat(home.database, "doctor", "gateway", minutes=home.settings.watcher.doctor_minutes, **record)


def _enforcing(home: Home) -> bool:
    return home.settings.policy.mode == "enforce"
