"""`dyemark keys`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dyemark.printing import table
from dyemark_gateway.cli.output import Json, minute, open_home, show

if TYPE_CHECKING:
    from dyemark.commitments import Amendment
    from dyemark.keyring import StoredKey

app = typer.Typer(help="The keys that mark replies.")

PASSPHRASE_VARIABLE = "DYEMARK_BACKUP_PASSPHRASE"

Customer = Annotated[str | None, typer.Option(help="A team's ID, user:ID or key:HASH, as in the ledger.")]


def _show(stored: list[StoredKey], as_json: bool, if_empty: str = "There are no keys.") -> None:
    rows = [
        (
            k.id,
            k.customer or "",
            k.spec.gamma,
            k.epoch,
            minute(k.created_at),
            minute(k.retired_at),
            k.commitment,
        )
        for k in stored
    ]
    header = ("key", "customer", "gamma", "epoch", "made (UTC)", "retired", "commitment")
    show(stored, as_json, table(header, rows, if_empty))


@app.command("list")
def list_keys(as_json: Json = False) -> None:
    """Each key's public ID and commitment."""
    from dyemark_gateway.actions import keys

    _show(keys.list_all(open_home()), as_json)


@app.command()
def create(customer: Customer = None, as_json: Json = False) -> None:
    """Make a customer's key, or else the house keys that the settings call for."""
    from dyemark_gateway.actions import keys

    _show(keys.create(open_home(), customer), as_json, "Nothing to make: the key exists.")


@app.command()
def rotate(
    key: Annotated[str | None, typer.Argument(help="A key's ID.  [default: the house keys]")] = None,
    customer: Customer = None,
    nonce: Annotated[str | None, typer.Option(help="A third party's, given after `keys pledge`.")] = None,
    by: Annotated[str, typer.Option(help="Who gave the nonce.")] = "",
    as_json: Json = False,
) -> None:
    """Replace keys with new ones. The old ones stay detectable."""
    from dyemark_gateway.actions import keys

    _show(keys.rotate(open_home(), key, customer, nonce, by), as_json)


def _show_amendments(made: list[Amendment], as_json: bool, *more: str) -> None:
    rows = ((one.key, one.kind, minute(one.at), one.commitment) for one in made)
    show(made, as_json, [*table(("key", "kind", "at (UTC)", "commitment"), rows, "Nothing to add."), *more])


@app.command()
def pledge(
    key: Annotated[str | None, typer.Argument(help="The key to follow.  [default: the house keys]")] = None,
    as_json: Json = False,
) -> None:
    """Commit to the next key, so that a third party can then give a nonce for it."""
    from dyemark_gateway.actions import commitments

    advice = "Send this to the third party. Then run `dyemark keys rotate --nonce NONCE --by NAME`."
    _show_amendments(commitments.pledge(open_home(), key), as_json, advice)


@app.command()
def timestamp(
    url: Annotated[str, typer.Option(help="An RFC 3161 authority.")],
    keys: Annotated[list[str] | None, typer.Argument(help="[default: the house keys and seals]")] = None,
    as_json: Json = False,
) -> None:
    """Have an outside authority date the keys' commitments."""
    from dyemark_gateway.actions import commitments

    _show_amendments(commitments.timestamp(open_home(), url, keys or ()), as_json)


@app.command()
def disclose(
    key: Annotated[str, typer.Argument(help="A key's or a seal's ID.")],
    out: Annotated[Path | None, typer.Option(help="A new file.  [default: ID.key.json in the home]")] = None,
    as_json: Json = False,
) -> None:
    """Hand over one key, and replace it. It never tests new text again."""
    from dyemark_gateway.actions import commitments

    done = commitments.disclose(open_home(), key, out)
    lines = [f"Wrote {done.file}. Whoever holds it can verify, forge and cancel this one key."]
    lines += [
        f"{one.id} marks in its place." + " Renew any engine's `keys fallback`." * (not one.customer)
        for one in done.successors
    ]
    show(done, as_json, lines)


@app.command()
def signer(as_json: Json = False) -> None:
    """Print the public key that signs evidence bundles."""
    (home := open_home()).require_secret()
    show({"signer": home.secret.public_signer}, as_json, [home.secret.public_signer])


@app.command()
def retire(key: Annotated[str, typer.Argument(help="A key's ID.")], as_json: Json = False) -> None:
    """Stop marking with a key. It stays detectable."""
    from dyemark_gateway.actions import keys

    _show([keys.retire(open_home(), key)], as_json)


def _passphrase(confirm: bool) -> str:
    from dyemark.endpoints import required

    if os.environ.get(PASSPHRASE_VARIABLE) or not sys.stdin.isatty():
        return required(PASSPHRASE_VARIABLE, "the backup's passphrase")
    return str(typer.prompt("Passphrase", hide_input=True, confirmation_prompt=confirm, err=True)).strip()


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="A new file.")], as_json: Json = False) -> None:
    """Save the master secret, settings, keys and seals, encrypted under a passphrase."""
    from dyemark_gateway.actions import homes

    count = len(homes.backup(open_home(), file, _passphrase(confirm=True)))
    show(
        {"file": str(file), "keys": count},
        as_json,
        [f"Saved the secret, settings and {count:,} key(s) in {file}."],
    )


@app.command()
def restore(file: Annotated[Path, typer.Argument(help="A backup.")], as_json: Json = False) -> None:
    """Bring back what this home lacks of a backup. Never overwrites."""
    from dyemark_gateway.actions import homes

    _show(homes.restore(open_home(), file, _passphrase(confirm=False)), as_json)


@app.command()
def gateway(as_json: Json = False) -> None:
    """Print the API key that clients of `up` send."""
    home = open_home()
    home.require_secret()
    key = home.secret.api_key("gateway")
    show({"gateway_key": key}, as_json, [key])


@app.command()
def control(as_json: Json = False) -> None:
    """Print the control API's tokens."""
    from dyemark_gateway.actions import keys

    (home := open_home()).require_secret()
    tokens = keys.control_tokens(home)
    show(
        {f"{role}_token": token for role, token in tokens.items()},
        as_json,
        (f"{r:5}  {t}" for r, t in tokens.items()),
    )


@app.command()
def fallback(as_json: Json = False) -> None:
    """Print the value of an engine's DYEMARK_FALLBACK_DIRECTIVE."""
    from dyemark_gateway.actions import keys

    sealed = keys.fallback(open_home())
    show({"fallback_directive": sealed}, as_json, [sealed])
