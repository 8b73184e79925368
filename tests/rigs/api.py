"""Calling the control API in this process."""

from fastapi.testclient import TestClient

from dyemark_gateway.actions import keys
from dyemark_gateway.api import create_app

LOOPBACK = {"private_networks": ["127.0.0.1/32"]}


def caller(home, role="admin", loopback=True):
    headers = {"authorization": f"Bearer {keys.control_tokens(home)[role]}"} if role else {}
    return TestClient(create_app(lambda: home, loopback), "http://localhost", headers=headers)
