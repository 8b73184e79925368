"""A full disk, a locked database, a kill or a second command loses nothing; and limits hold."""

import errno
import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from dyemark import store
from dyemark.store.commitments import disclosed_keys
from dyemark.store.keys import list_keys
from dyemark_gateway import Dyemark, DyemarkError
from dyemark_gateway.actions import commitments, texts
from dyemark_gateway.failures import explaining
from tests.rigs.books import made_up
from tests.support import DYEMARK, MODEL, PLAIN_TEXT, Cli, at_once, write_rows

DYING = """
import os, sys, sqlalchemy
word, left = sys.argv.pop(1), [int(sys.argv.pop(1))]
@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *rest):
    left[0] -= statement.lstrip().startswith(word)
    if not left[0]:
        os.kill(os.getpid(), 9)
import dyemark_gateway.__main__
"""


def killed(cli, word, count, *arguments):
    """After so many statements that start with this word."""
    command = [sys.executable, "-c", DYING, word, str(count), *map(str, arguments)]
    assert subprocess.run(command, env=cli.environment, capture_output=True).returncode == -signal.SIGKILL


def limited(cli, limits, *arguments, **streams):
    def impose():
        for kind, most in limits.items():
            resource.setrlimit(kind, (most, most))

    command, streams = [DYEMARK, *map(str, arguments)], {"stdout": subprocess.PIPE} | streams
    return subprocess.run(
        command, env=cli.environment, preexec_fn=impose, stderr=subprocess.PIPE, text=True, **streams
    )


def rivals(path, numbers):
    return write_rows(
        path, ({"name": f"r{n}", "model": f"m{n}", "url": "http://127.0.0.1:1"} for n in numbers)
    )


def test_a_full_disk_is_named_and_the_same_command_works_once_there_is_room(cli, tmp_path):
    (tmp_path / "book.txt").write_text(made_up("book", 400))
    cli.environment["DYEMARK_BACKUP_PASSPHRASE"] = "a long enough passphrase"
    for room, *command in (
        (40_000, "suspects", "import", rivals(tmp_path / "s.jsonl", range(500))),
        (40_000, "works", "add", tmp_path / "book.txt"),
        (100, "keys", "backup", cli.folder / "backup"),
        (100, "keys", "rotate"),
    ):
        before = cli.files()
        done = limited(cli, {resource.RLIMIT_FSIZE: room}, *command)
        assert (done.returncode > 0, len(done.stderr.splitlines())) == (True, 1), done.stderr
        assert cli.files() == before
        cli.json(*command)
    with Path("/dev/full").open("w") as full:
        done = limited(cli, {}, "ledger", "--csv", stdout=full)
    assert (done.returncode, done.stderr.count("\n"), "No space left" in done.stderr) == (1, 1, True)


def test_a_disclosure_whose_file_finds_no_room_changes_nothing(cli, home, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = cli.files()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(DyemarkError, match="No space left"):
        commitments.disclose(home, home.house_marks()[0].key.id)
    assert cli.files() == before


def test_a_key_is_barred_before_its_file_appears_and_a_failure_in_between_says_so(home, monkeypatch):
    key, barred = home.house_marks()[0].key.id, []

    def no_links(*_):
        barred.extend(disclosed_keys(home.database))
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    with (
        monkeypatch.context() as patch,
        pytest.raises(DyemarkError, match=r"barred.*disclose it again") as caught,
    ):
        patch.setattr(Path, "hardlink_to", no_links)
        commitments.disclose(home, key)
    assert (barred, caught.value.exit_status) == ([key], 1)
    again = commitments.disclose(home, key)
    assert (again.successors, Path(again.file).exists()) == ([], True)


@pytest.mark.parametrize(
    ("writable", "disk", "words"),
    [
        (False, {}, "is read-only.*copy the whole folder"),
        (True, {"f_bavail": 0}, "is full; make room.*copy the whole folder"),
        (True, {"f_favail": 0}, "is full"),
        (True, {"f_files": 0, "f_favail": 0}, "check that it runs"),
    ],
)
def test_a_folder_in_which_sqlite_cannot_even_read_is_named(tmp_path, monkeypatch, writable, disk, words):
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("PRAGMA journal_mode=WAL")
    (tmp_path / "db-wal").symlink_to("nowhere/wal")  # Not even root can make this file.
    roomy = dict.fromkeys(("f_frsize", "f_blocks", "f_bavail", "f_files", "f_favail"), 4096)
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(**roomy | disk))
    monkeypatch.setattr(os, "access", lambda *_: writable)
    with pytest.raises(DyemarkError, match=words), explaining():
        store.open_database(tmp_path / "db")


def test_an_init_that_dies_or_has_no_room_can_be_run_again(tmp_path):
    cli = Cli(tmp_path)
    killed(cli, "CREATE TABLE", 5, "init", "--model", MODEL)
    assert limited(cli, {resource.RLIMIT_FSIZE: 1000}, "init", "--model", MODEL).returncode in (1, 2)
    assert cli.json("init", "--model", MODEL)["keys"] == cli.json("keys", "list")


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_migration_that_is_killed_leaves_nothing_and_several_at_once_agree(request, tmp_path, kind):
    on_disk = kind == "sqlite"
    place = tmp_path / "db" if on_disk else request.getfixturevalue("postgres").new_database()
    opening = f"import pathlib, dyemark.store; dyemark.store.open_database(pathlib.Path({str(place)!r}))"
    opening = opening if on_disk else opening.replace("pathlib.Path", "")
    program = DYING.replace("import dyemark_gateway.__main__", opening)
    assert subprocess.run([sys.executable, "-c", program, "CREATE TABLE", "9"]).returncode == -signal.SIGKILL
    database = store.connect(place)
    assert store.inspect(database).get_table_names() == []
    assert at_once(lambda _: subprocess.run([sys.executable, "-c", opening]).returncode, range(3)) == [0] * 3
    assert list_keys(database) == []
    database.dispose()


def test_a_write_that_is_killed_halfway_never_happened(cli, tmp_path):
    before = cli.files()
    killed(cli, "UPDATE keys", 1, "keys", "rotate")
    killed(cli, "INSERT INTO suspects", 2, "suspects", "import", rivals(tmp_path / "s.jsonl", range(3)))
    assert cli.files() == before


def test_commands_at_once_all_take_effect_or_say_why_not(cli, tmp_path):
    files = [rivals(tmp_path / f"{n}.jsonl", some) for n, some in enumerate([(1, 2), (2, 3), (4, 5)])]
    commands = [("keys", "rotate", "--json")] * 2 + [("suspects", "import", file) for file in files]
    done = at_once(lambda command: cli.run(*command), commands)
    assert [one.stderr for one in done if one.returncode] == [
        "dyemark: there is already a suspect r2; choose another name\n"
    ]
    assert len(cli.json("suspects", "list")) == 4
    keys = cli.json("keys", "list")
    assert [key["retired_at"] is None for key in keys] == [False, False, True]
    printed = [(key["id"], key["commitment"]) for one in done[:2] for key in json.loads(one.stdout)]
    assert sorted(printed) == sorted((key["id"], key["commitment"]) for key in keys[1:])
    fresh = Cli(tmp_path / "fresh")
    inits = at_once(lambda _: fresh.run("init", "--model", MODEL).returncode, range(2))
    assert (sorted(inits), len(fresh.json("keys", "list"))) == ([0, 2], 1)


def test_a_locked_database_is_read_waited_for_and_at_last_named(cli, home, monkeypatch):
    with closing(sqlite3.connect(home.database_file, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert cli.json("findings") == []
        monkeypatch.setattr(store, "LOCK_SECONDS", 0.1)
        with pytest.raises(DyemarkError, match="database is locked"):
            Dyemark(home.path).check(PLAIN_TEXT, method="counts")
        monkeypatch.undo()
        threading.Timer(3, other.rollback).start()
        made = texts.check(home, texts.GivenText(PLAIN_TEXT), "counts")
    assert [one["id"] for one in cli.json("findings")] == [made.id]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_read_only_database_is_read_and_a_write_is_refused(request, tmp_path, kind):
    cli = Cli(tmp_path)
    if kind == "sqlite":
        cli.json("init", "--model", MODEL)
        with (tmp_path / "dyemark.db").open("r+b") as file:
            file.seek(18)
            file.write(b"\3")  # To SQLite this file is now read-only, even for root.
    else:
        url = cli.environment["URL"] = request.getfixturevalue("postgres").new_database()
        cli.json("init", "--model", MODEL, "--database-url-env", "URL")
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {url.split('/')[-1]} SET default_transaction_read_only = on")
    before, done = cli.json("keys", "list"), cli.run("keys", "rotate")
    assert (done.returncode, done.stderr.count("\n"), "readonly" in done.stderr.replace("-", "")) == (
        1,
        1,
        True,
    )
    assert cli.json("keys", "list") == before


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("name", "head", "repeated", "count", "message"),
    [
        ("dyemark.yaml", "model: ", "[", 1_000_000, "nesting"),
        ("dyemark.yaml", "", ALIASES, 1, "500,000 values"),
        ("dyemark.yaml", "", "# a comment\n", 1_000_000, "more than 4,000,000 characters"),
        (
            "t.jsonl",
            '{"prompt": "a", "reply": "b"}\n',
            "x",
            20_000_000,
            "a row ends at 16,000,000 characters",
        ),
        ("t.csv", 'prompt,reply\na,"', "never closed\n", 2_000_000, "a quote is not closed"),
        ("t.json", "[", "[],\n", 17_000_000, "one JSON document ends at"),
        ("t.json", "[", "[],\n", 15_000_000, "more than 4,000,000 values"),
        ("t.json", "", '{"a":', 1_000_000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_input_past_a_limit_is_refused_within_a_gigabyte_and_ten_seconds(
    cli, name, head, repeated, count, message
):
    (path := cli.folder / name).write_text(head + repeated * count)
    limits = {resource.RLIMIT_DATA: 1 << 30, resource.RLIMIT_CPU: 10}
    done = limited(cli, limits, *(["ledger"] if name.endswith("yaml") else ["audit", path]))
    path.unlink()
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("absent", "command", "extra"),
    [
        ("torch", ["check", "README.md"], "models"),
        ("litellm", ["suspects", "add", "a", "--model", "m", "--url", "http://127.0.0.1:1"], "watch"),
        ("docx", ["works", "add", "README.md"], "works"),
        ("litellm_proxy_extras", ["up"], "all"),
        ("torch", ["demo"], "all"),
    ],
)
def test_a_missing_extra_is_named_with_its_command(cli, absent, command, extra):
    program = f"import sys; sys.modules[{absent!r}] = None; import dyemark_gateway.__main__"
    done = subprocess.run(
        [sys.executable, "-c", program, *command], env=cli.environment, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert done.stderr.endswith(f"this needs {absent}; run: python -m pip install 'dyemark[{extra}]'\n")
