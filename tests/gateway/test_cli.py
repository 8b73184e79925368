import socket
import sqlite3
import subprocess
import sys

import pytest

from dyemark.keys import Secret
from tests.support import MODEL, SECRET, SMALL_MODEL, Cli, write_rows


def test_init_makes_a_private_secret_and_a_committed_key_and_never_overwrites(tmp_path):
    cli = Cli(tmp_path / "new" / "home")
    made = cli.json("init", "--model", MODEL, "--scheme", "unigram", "--scheme", "kgw")
    assert made["gateway_key"] == cli.json("keys", "gateway")["gateway_key"]
    assert cli.json("keys", "list") == made["keys"]
    assert [key["spec"]["scheme"] for key in made["keys"]] == ["unigram", "kgw"]
    assert (cli.folder / "dyemark.secret").stat().st_mode & 0o777 == 0o600
    secret = (cli.folder / "dyemark.secret").read_text().strip()
    assert secret not in "".join(sqlite3.connect(cli.folder / "dyemark.db").iterdump())
    assert cli.json("ledger") == cli.json("findings") == []
    assert "never overwrites" in cli.refuses("init", "--model", MODEL)


def test_a_command_that_has_ended_leaves_the_whole_database_in_one_file(cli, home):
    home.close()
    cli.json("keys", "rotate")
    assert [one.name for one in cli.folder.glob("dyemark.db*")] == ["dyemark.db"]


def test_the_secret_alone_brings_the_house_key_back(tmp_path, cli):
    other = Cli(tmp_path / "other")
    made = other.json("init", "--model", MODEL, DYEMARK_SECRET=SECRET.material.hex())
    assert made["keys"][0]["spec"] == cli.json("keys", "list")[0]["spec"]
    assert not (other.folder / "dyemark.secret").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["init", "--model", "/no/such/folder"], "unknown model"),
        (["init", "--model", MODEL, "--scheme", "gumbel"], "no such scheme"),
        (["init"], "--model"),
        (["serve", "/no/such/folder"], "unknown model"),
        (["up"], "run `dyemark init"),
        (["ledger"], "run `dyemark init"),
        (["frobnicate"], "No such command"),
    ],
)
def test_without_a_home_bad_input_is_refused_and_leaves_nothing(tmp_path, arguments, message):
    assert message in Cli(tmp_path).refuses(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "missing.txt"], "no such file"),
        (["check", "{}/empty"], "the file is empty"),
        (["check", "{}"], "not a regular file"),
        (["check", "{}/text", "--key", "other"], "no key other"),
        (["check", "{}/rows"], "use `dyemark audit`"),
        (["audit", "{}/text"], "text:1: not a JSON object"),
        (["audit", "{}/rows", "--method", "magic"], "no method magic"),
        (["audit", "{}/rows", "--decoys", "-1"], "--decoys"),
        (["probe", "nobody\x1b[2J"], "no suspect nobody\\x1b[2J"),
        (["suspects", "add", "a b", "--model", "m"], "name: use up to 64"),
        (["suspects", "add", "a", "--model", "m", "--url", "ftp://x"], "url: not an HTTP address"),
        (["suspects", "add", "a", "--model", "m"], "names no provider"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(cli, tmp_path, arguments, message):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("Some words.")
    write_rows(tmp_path / "rows", [{"prompt": "a", "reply": "b"}])
    assert message in cli.refuses(*(argument.format(tmp_path) for argument in arguments))


def test_a_busy_port_is_refused(cli):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        for command in ["up", "--port"], ["up", "--control-port"], ["serve", MODEL, "--port"]:
            assert f"port {port}: address already in use" in cli.refuses(*command, port)


def test_a_wrong_secret_or_setting_is_refused(cli, home):
    assert "another master secret" in cli.refuses("up", DYEMARK_SECRET=Secret.generate().material.hex())
    assert "64 hexadecimal digits" in cli.refuses("up", DYEMARK_SECRET="hunter2")
    home.settings_file.write_text(f"model: {MODEL}\nstrength: 2\n")
    assert "strength: unknown field" in cli.refuses("up")
    home.settings_file.write_text(f"model: {SMALL_MODEL}\n")
    assert "another tokenizer" in cli.refuses("up")


def test_a_new_layer_needs_a_key_and_old_keys_stay_usable(cli, home, tmp_path):
    (tmp_path / "text").write_text(" \r\n")
    [old] = cli.json("keys", "list")
    home.settings_file.write_text(f"model: {MODEL}\nmarks: [{{scheme: kgw}}]\n")
    assert "dyemark keys create" in cli.refuses("check", tmp_path / "text")
    [new] = cli.json("keys", "create")
    assert cli.json("keys", "create") == []
    finding = cli.json("check", tmp_path / "text", "--method", "counts")
    assert (finding["key"], finding["verdict"]) == (new["id"], "inconclusive")
    assert cli.json("check", tmp_path / "text", "--method", "counts", "--key", old["id"])["key"] == old["id"]


@pytest.mark.parametrize(
    ("program", "absent"),
    [
        ("import dyemark_gateway.cli", "numpy pydantic sqlalchemy"),
        ("from dyemark_middleware.hook import callback", "torch numba transformers"),
        (
            "from dyemark.home import Home; from dyemark_gateway.actions.texts import check;"
            "check(Home(), Home().settings_file, 'counts')",
            "torch transformers litellm",
        ),
    ],
)
def test_each_part_imports_only_what_it_needs(cli, program, absent):
    program += f"; import sys; print([name for name in {absent.split()} if name in sys.modules])"
    environment = cli.environment | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "[]\n"
