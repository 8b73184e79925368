"""What the base install does by itself, and which extra it names for the rest."""

import re
import subprocess
import sys
import tomllib

import pytest

from benchmarks.harness import ROOT
from tests.support import MODEL, PLAIN_TEXT, Cli, write_rows

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NOT_IN_BASE = (
    "numba llvmlite torch transformers scipy sklearn skops fastapi starlette uvicorn litellm openai dbos mcp "
    "stamina docx lxml nltk pypdfium2 sacrebleu psycopg"
)


def on_base(cli, program, but=()):
    absent = [name for name in NOT_IN_BASE.split() if name not in but]
    program = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
from dyemark_gateway import InputError, cli, failures

def run(*command):
    try:
        with failures.explaining():
            cli.app(command, standalone_mode=False)
    except InputError as error:
        print(error, file=sys.stderr)
{program}"""
    return subprocess.run(
        [sys.executable, "-c", program], cwd=cli.folder, env=cli.environment, capture_output=True, text=True
    )


def test_numba_comes_with_each_extra_that_scores_and_not_with_the_base_install():
    """It caps numpy, which it would downgrade in LiteLLM's environment. vLLM brings its own."""
    extras = PROJECT["optional-dependencies"]
    assert [one for one in PROJECT["dependencies"] + extras["postgres"] if "numba" in one] == []
    assert [one.partition(">")[0] for one in extras["verify"]] == ["numba"]
    assert all("dyemark[verify]" in extras[name] for name in ("watch", "models"))


def test_the_base_install_makes_a_home_and_keeps_its_keys_and_ledger(tmp_path):
    commands = [("init", "--model", MODEL), ("keys", "rotate"), ("keys", "fallback"), ("ledger",)]
    done = on_base(Cli(tmp_path), f"for command in {commands}: run(*command)")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("Nobody has been served.\n")


@pytest.mark.parametrize("installed", [(), ("numba", "llvmlite")])
def test_a_command_names_its_own_extra_the_first_time(cli, installed):
    (cli.folder / "a.txt").write_text(PLAIN_TEXT)
    write_rows(cli.folder / "a.jsonl", [{"prompt": "Why?", "reply": PLAIN_TEXT}])
    wanted = {
        "check a.txt": "models",
        "audit a.jsonl": "models",
        "quality a.jsonl": "models",
        "fit a.txt": "models",
        "prompts rank a.jsonl": "models",
        "serve x": "models",
        "watch": "watch",
        "mcp": "watch",
        "probe a": "watch",
        "trace a": "watch",
        "drill": "watch,models",
        "works seal a.txt": "works",
    }
    if not installed:
        light = "check a.txt --method counts", "audit a.jsonl --method counts", "verify a", "report a"
        wanted |= dict.fromkeys(light, "verify") | {"verify a --reference m": "models"}
    done = on_base(cli, f"for command in {[*wanted]}: run(*command.split())", installed)
    named = re.findall(r"install 'dyemark\[(.*)]'", done.stderr)
    assert named == [*wanted.values()], done.stderr


def test_the_library_names_the_extra_too(cli):
    done = on_base(cli, "from dyemark_gateway import Dyemark; Dyemark().check('Some text.')")
    assert done.stderr.endswith(
        "InputError: this needs numba; run: python -m pip install 'dyemark[models]'\n"
    )
