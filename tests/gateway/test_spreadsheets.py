"""Suspects from a table, and findings and the ledger into one."""

import csv
import io
from datetime import UTC, datetime

import pytest

from dyemark.errors import InputError
from dyemark.findings import Finding
from dyemark.store.findings import acknowledge, add_finding
from dyemark.store.ledger import Entry, add_entries
from dyemark_gateway.actions import suspects
from tests.support import write_rows

HOSTILE = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1+1", 'a,"=1', "a\r\n=1", "café"]


def cells(text, separator):
    return [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]


def test_no_name_or_note_becomes_a_formula_under_any_separator(cli, home):
    at, [key] = datetime(2030, 1, 7, 9, tzinfo=UTC), home.stored_keys()
    counts = {"period": at, "until": at, "key": key.id, "delta": 2, "requests": 1, "tokens": 9}
    add_entries(home.database, "b", [Entry(customer=name, model=name, **counts) for name in HOSTILE], [])
    for number, note in enumerate(HOSTILE):
        fields = {"origin": "audit", "method": "counts", "calibrated": True, "key": key.id, "threshold": 1e-4}
        made = Finding(id=f"{number:016}", verdict="detected", tokens=9, log10_p=-7.5, **fields)
        acknowledge(home.database, add_finding(home.database, made).id, note)
    for command in "ledger", "findings":
        text = cli.run(command, "--csv").stdout
        assert text.startswith("\ufeff") and len(text.splitlines()) == len(HOSTILE) + 1
        for separator in ",;\t":
            assert {c for c in cells(text, separator) if c.lstrip(' "').startswith((*"=+-@",))} <= {"-7.5"}
        rows = list(csv.DictReader(io.StringIO(text[1:])))
        wanted = {
            "ledger": {"customer": "café", "period": "2030-01-07 09:00:00", "tokens": "9"},
            "findings": {"note": "café", "id": f"'{9:016}", "log10_p": "-7.5", "reason": ""},
        }[command]
        assert any(row.items() >= wanted.items() for row in rows)
    assert "not both" in cli.refuses("ledger", "--csv", "--json")


def test_a_table_of_suspects_reads_like_clean_rows(cli, tmp_path):
    (table := tmp_path / "rivals.csv").write_bytes(
        "\ufeffOur rivals;;\r\n\r\nName;Model;URL;Schedule;Methods;API key env;Input price;Output price\r\n"
        "acme ;Big-1;http://127.0.0.1:1/v1;Daily;Marks, Works;ACME_KEY;3;15\r\n;;;;;;;\r\n"
        "bolt;m;http://127.0.0.1:2/v1;;;;;\r\n".encode()
    )
    acme = {"name": "acme", "model": "Big-1", "url": "http://127.0.0.1:1/v1", "schedule": "daily"}
    acme |= {"methods": ["marks", "works"], "api_key_env": "ACME_KEY", "prices": {"input": 3, "output": 15}}
    cli.json("suspects", "import", table)
    first, second = cli.json("suspects", "list")
    assert first.items() >= acme.items()
    assert (second["name"], second["schedule"], second["prices"]) == ("bolt", "weekly", None)


def test_a_point_between_thousands_is_never_read_as_a_decimal_one(home, tmp_path):
    def imported(cells):
        (table := tmp_path / "rivals.csv").write_text(
            f"name;model;url;monthly_tokens;monthly_money;input_price;output_price\n"
            f"a;m;http://127.0.0.1:1/v1;{cells}"
        )
        return suspects.add_from(home, table)

    for cells, field in ("500.000;;;", "monthly_tokens"), (";1.500;1;1", "monthly_money"):
        with pytest.raises(InputError, match=f":2: {field}: the point may separate thousands"):
            imported(cells)
    [added] = imported("500000.0;;0.125;1.875")
    assert (added.monthly_tokens, added.prices.input, added.prices.output) == (500_000, 0.125, 1.875)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "a", "model": "n"}, "there is already a suspect a"),
        ({"name": "b"}, "a watches that endpoint already"),
        ({"name": "b", "api_key": "hunter2"}, ":2: api_key: unknown field"),
    ],
)
def test_one_bad_suspect_keeps_them_all_out(cli, tmp_path, change, message):
    good = {"name": "a", "model": "m", "url": "http://127.0.0.1:1/v1"}
    refusal = cli.refuses("suspects", "import", write_rows(tmp_path / "s.jsonl", [good, good | change]))
    assert message in refusal and "hunter2" not in refusal
