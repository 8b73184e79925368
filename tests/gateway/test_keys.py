import shutil

import numpy as np
import pytest

from dyemark import directive
from dyemark.home import Home
from tests.support import MODEL, OTHER_SECRET, SECRET, Cli, green

PASSPHRASE = {"DYEMARK_BACKUP_PASSPHRASE": "a long passphrase, ünïcode too"}


def test_a_rotated_house_key_stops_marking_and_stays_detectable(cli, home, tokenizer, tmp_path):
    [old] = home.house_keys()
    words = [token for token in range(1000, 9000) if tokenizer.decode([token])[0] == " "]
    (tmp_path / "text").write_text(tokenizer.decode(np.array(words)[green(old, words)][:400].tolist()))
    assert "keys rotate" in cli.refuses("keys", "retire", old.spec.id)
    [new] = cli.json("keys", "rotate")
    assert [(key["epoch"], bool(key["retired_at"])) for key in cli.json("keys", "list")] == [
        (0, True),
        (1, False),
    ]
    sealed = cli.json("keys", "fallback")["fallback_directive"]
    assert [mark.key.id for mark in directive.unseal(SECRET, sealed)] == [new["id"]]
    finding = cli.json("check", tmp_path / "text", "--method", "counts")
    assert (finding["verdict"], finding["key"]) == ("detected", old.spec.id)
    assert finding["keys_tried"] == 2
    assert "no such key is in use" in cli.refuses("keys", "rotate", old.spec.id)


def test_a_customers_key_is_created_rotated_and_retired(cli, home):
    [first] = cli.json("keys", "create", "--customer", "acme")
    assert (first["role"], first["customer"]) == ("customer", "team:acme")
    assert cli.json("keys", "create", "--customer", "team:acme") == []
    [second] = cli.json("keys", "rotate", "--customer", "acme")
    assert "team:acme" in home.keyring().named
    assert cli.json("keys", "retire", second["id"])[0]["retired_at"]
    assert "team:acme" not in home.keyring().named
    assert len({key.seed for key in [*home.house_keys([first["id"], second["id"]]), *home.house_keys()]}) == 3
    assert "no such key is in use" in cli.refuses("keys", "rotate", "--customer", "nobody")
    assert "hunter2" not in cli.refuses("keys", "create", "--customer", "sk-hunter2")


def test_a_backup_is_encrypted_and_brings_a_lost_home_back(cli, home, tmp_path):
    cli.json("keys", "rotate")
    cli.json("keys", "create", "--customer", "acme")
    file, keys, settings = tmp_path / "backup", cli.json("keys", "list"), home.settings_file.read_text()
    seeds = [key.seed for key in home.house_keys([key["id"] for key in keys])]
    assert cli.json("keys", "backup", file, **PASSPHRASE)["keys"] == 3
    assert file.stat().st_mode & 0o777 == 0o600
    assert not any(
        word in file.read_bytes() for word in (SECRET.material, SECRET.material.hex().encode(), b"acme")
    )
    assert "File exists" in cli.refuses("keys", "backup", file, **PASSPHRASE)
    assert "12 characters" in cli.refuses(
        "keys", "backup", tmp_path / "weak", DYEMARK_BACKUP_PASSPHRASE="short"
    )
    assert "PASSPHRASE is not set" in cli.refuses("keys", "backup", tmp_path / "weak")

    shutil.rmtree(home.path)
    assert "passphrase is wrong" in cli.refuses(
        "keys", "restore", file, DYEMARK_BACKUP_PASSPHRASE="another one"
    )
    (tmp_path / "cut").write_bytes(file.read_bytes()[:30])
    assert "damaged" in cli.refuses("keys", "restore", tmp_path / "cut", **PASSPHRASE)
    assert cli.json("keys", "restore", file, **PASSPHRASE) == keys
    restored = Home(home.path, {})
    assert [key.seed for key in restored.house_keys([key["id"] for key in keys])] == seeds
    assert (home.settings_file.read_text(), home.secret_file.stat().st_mode & 0o777) == (settings, 0o600)

    newer = cli.json("keys", "rotate")
    assert cli.json("keys", "restore", file, **PASSPHRASE)[-1:] == newer
    assert restored.house_marks()[0].key.id == newer[0]["id"]
    assert "another master secret" in cli.refuses(
        "keys", "restore", file, **PASSPHRASE, DYEMARK_SECRET=OTHER_SECRET.material.hex()
    )


def test_keys_move_to_postgresql_and_a_second_init_leaves_them_alone(cli, home, postgres, tmp_path):
    keys, database = cli.json("keys", "list"), {"PG": postgres.new_database()}
    cli.json("keys", "backup", tmp_path / "backup", **PASSPHRASE)
    home.settings_file.write_text(home.settings_file.read_text() + "database_url_env: PG\n")
    assert "PG is not set" in cli.refuses("keys", "list")
    assert "hunter2" not in cli.refuses("keys", "list", PG="mysql://me:hunter2@host/db")
    assert cli.json("keys", "restore", tmp_path / "backup", **PASSPHRASE, **database) == keys
    again = Cli(tmp_path / "again")
    assert "never overwrites" in again.refuses(
        "init", "--model", MODEL, "--database-url-env", "PG", **database
    )


@pytest.mark.parametrize("content", [b"", b"dyemark backup 2\n....", b"\xff" * 100])
def test_a_file_that_is_no_backup_is_refused(cli, tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert str(tmp_path / "file") in cli.refuses("keys", "restore", tmp_path / "file", **PASSPHRASE)
