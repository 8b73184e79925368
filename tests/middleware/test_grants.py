import os
import subprocess
import sys

PROGRAM = """
import contextvars, gc
from dyemark_middleware import grants

others = [contextvars.ContextVar(str(number)) for number in range(8)]

class Stream:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        for variable in others:
            variable.set(object())

gc.set_threshold(3)
for number in range(100_000):
    Stream(), [[] for _ in range(number % 5)]
    grants.begin(number)
    assert grants.caller() == number
"""


def test_a_finaliser_that_sets_a_context_variable_does_not_crash_the_worker():
    environment = os.environ | {"PYTHONMALLOC": "debug", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    assert subprocess.run([sys.executable, "-c", PROGRAM], env=environment).returncode == 0
