"""The manual's commands, programs, settings and links."""

import io
import re
import shlex
from contextlib import redirect_stdout
from pathlib import Path

import docx
import pytest
import typer
import yaml
from pydantic import BaseModel

from benchmarks.harness import ROOT
from dyemark.settings import Settings, load_settings
from dyemark.store.findings import list_findings
from dyemark_gateway.actions import keys, suspects
from dyemark_gateway.cli import app
from tests.rigs.books import made_up
from tests.rigs.proxy import change_settings
from tests.rigs.writers import writer
from tests.support import MODEL, PLAIN_TEXT, write_rows

PAGES = {path.name: path for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
ONLY_PARSED = re.compile(
    r"(up|watch|doctor|drill|calibrate|quality|fit|prompts)\b|.*(steering|lda|-url-env|method works$)"
)
"""They serve, or take minutes. Each has tests of its own."""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def commands(page):
    lines = re.findall(r"^(?:\$ )?dyemark (.*)", "".join(blocks(page, "(?:sh|console)")), re.M)
    return [re.split(r" [#&>]", line)[0].strip() for line in lines]


def run(line):
    with redirect_stdout(printed := io.StringIO()):
        assert not app(shlex.split(line), standalone_mode=False)
    return printed.getvalue()


@pytest.fixture
def desk(home, provider, monkeypatch):
    """A home that is the current folder, with the files that the manual names."""
    monkeypatch.chdir(home.path)
    for name, value in {"HOME": "", "SECRET": "", "BACKUP_PASSPHRASE": "a long enough phrase"}.items():
        monkeypatch.setenv(f"DYEMARK_{name}", value)
    monkeypatch.setenv("RIVAL_KEY", "k")
    Path("reply.txt").write_text(PLAIN_TEXT)
    write_rows(Path("replies.jsonl"), [{"prompt": "Why?", "reply": PLAIN_TEXT}])
    for folder in "books", "others":
        Path(folder).mkdir()
        for number in range(5):
            Path(folder, f"{number}.txt").write_text(made_up(f"{folder}{number}"))
    for name in "draft.docx", "book.docx":
        (document := docx.Document()).add_paragraph(made_up(name, 10).replace("\n", " "))
        document.save(name)
    provider.answer = writer(provider, home.house_keys()[0], 0.3, 250)
    return change_settings(home, probing={"tokens": 1000, "method": "counts"})


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_a_pages_commands_run_in_order(page, desk, provider, monkeypatch, tmp_path):
    keys.create(desk, "acme")
    key = desk.house_keys()[0].spec.id
    if not any(line.startswith("suspects add") for line in commands(page)):
        run(f"suspects add rival --model m --url {provider.url}")
        run("probe rival")
    for line in commands(page):
        if ONLY_PARSED.match(line):
            assert "Usage:" in run(line + " --help")
            continue
        [finding] = [one.id for one in list_findings(desk.database, limit=1)] or [""]
        for written, ours in {
            r"https://rival\.example/v1": provider.url,
            r"FINDING(?=\.zip)": f"reports/{finding}",
            "FINDING": finding,
            r"\bKEY\b": key,
            "~": str(tmp_path),
        }.items():
            line = re.sub(written, ours, line)
        monkeypatch.setenv("DYEMARK_HOME", str(tmp_path / "new") if line.startswith("init") else "")
        printed = run(line)
        assert {"verify": "Verified", "report": ".html"}.get(line.split()[0], "\n") in printed


def test_an_option_that_does_not_exist_fails_even_beside_help():
    with pytest.raises(typer.TyperException):
        run("drill --no-such-option --help")


def test_the_programs_run_and_the_table_of_suspects_loads(desk, capsys):
    for program in blocks("python.md", "python"):
        exec(program, {})
    assert capsys.readouterr().out.startswith("inconclusive")
    Path("suspects.csv").write_text(*blocks("files.md", "csv"))
    assert [one.name for one in suspects.add_from(desk, Path("suspects.csv"))] == ["rival-a", "rival-b"]


@pytest.mark.parametrize(
    "text", [one for page in PAGES for one in blocks(page, "yaml") if "litellm_" not in one]
)
def test_settings_load(text, tmp_path):
    (tmp_path / "s").write_text(f"model: {MODEL}\n{text}")
    assert load_settings(tmp_path / "s").model_fields_set == {"model", *yaml.safe_load(text)}


def test_the_reference_names_every_command_and_setting():
    named = set(re.findall(r"[\w-]+", " ".join(re.findall("`(.*?)`", PAGES["reference.md"].read_text()))))

    def below(group):
        return {n for name, one in getattr(group, "commands", {}).items() for n in (name, *below(one))}

    def fields(value):
        parts = dict(value).items() if isinstance(value, BaseModel) else ()
        return {n for name, one in parts for n in (name, *fields(one))}

    assert below(typer.main.get_command(app)) | fields(Settings(model=MODEL)) <= named


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings}, file
