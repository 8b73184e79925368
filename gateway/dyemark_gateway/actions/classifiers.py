"""`fit`: the classifiers of the paper on activation signatures, for our model."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from dyemark.errors import InputError
from dyemark.home import Home
from dyemark.keyring import find_key
from dyemark.keys import Key
from dyemark.marks import Record
from dyemark.progress import Progress, silent
from dyemark.rows import holds_rows
from dyemark.transcripts import Exchange, TextFile, TranscriptFile
from dyemark_detectors.windows import text_tokens
from dyemark_gateway.actions import engines, keys, methods

_OPENING_WORDS = 12


class Fit(Record):
    """Each figure is from prompts that were held out."""

    file: str
    layer: int
    anchor: str
    test_texts: int
    auroc: dict[str, float]
    """Our model against people, by method."""
    mlp_f1: float | None
    mlp_keys: list[str]


def human_text(path: Path) -> Iterator[Exchange]:
    """A transcript; or in plain text, each paragraph as the continuation of its first words."""
    if holds_rows(path):
        yield from TranscriptFile(path)
        return
    for piece in TextFile(path):
        for words in (paragraph.split() for paragraph in piece.reply.split("\n\n")):
            opening, rest = " ".join(words[:_OPENING_WORDS]), " ".join(words[_OPENING_WORDS:])
            yield Exchange(prompt=f"Continue this text:\n\n{opening}", reply=rest)


def fit(
    home: Home,
    path: Path,
    prompts: int = 200,
    key_ids: Sequence[str] = (),
    anchor: str | None = None,
    progress: Progress = silent,
) -> Fit:
    """The MLP tells apart no steering, the house's, and each named customer key on top of the house's."""
    from dyemark.models.causal import CausalModel
    from dyemark_detectors.signatures import fitting, sampling
    from dyemark_detectors.signatures.classifiers import Classifiers

    long_enough = (
        one for one in human_text(path) if len(text_tokens(home.tokenizer, one.reply)) >= sampling.MIN_TOKENS
    )
    people = list(islice(long_enough, prompts))
    if (found := len({one.prompt for one in people})) < fitting.LEAST_PROMPTS:
        raise InputError(
            f"only {found} prompt(s) have a reply in {path} of {sampling.MIN_TOKENS} tokens or more; "
            f"give at least {fitting.LEAST_PROMPTS}, and better some hundreds"
        )
    variants = _variants(home, key_ids)
    model, anchor = engines.local_model(home, "fit"), _anchor(home, anchor)
    for key, _ in (layer for variant in variants for layer in variant):
        model.residual.sites.require(key.spec)

    recogniser, auroc, tested = fitting.fit_recogniser(model, CausalModel(anchor), people, progress)
    mlp, f1, layer = None, None, (variants[-1][-1][0].spec.layer or 0) if variants[-1] else 0
    if variants[-1]:
        mlp, f1 = fitting.fit_attributor(model, [one.prompt for one in people], variants, layer, progress)
    classes = ["+".join(key.spec.id for key, _ in variant) for variant in variants]
    Classifiers(model.residual.sites.weights, anchor, recogniser, mlp, layer, classes).save(
        home.classifiers_file
    )
    return Fit(
        file=str(home.classifiers_file),
        layer=recogniser.layer,
        anchor=anchor,
        test_texts=tested,
        auroc=auroc,
        mlp_f1=f1,
        mlp_keys=classes[1:],
    )


def _variants(home: Home, key_ids: Sequence[str]) -> list[list[tuple[Key, float]]]:
    house = [(home.secret.key(mark.key), mark.delta) for mark in home.house_marks() if mark.key.steers]
    variants, stored = [[], house] if house else [[]], keys.list_all(home)
    own = home.settings.policy.customer_layers
    for key in (find_key(stored, name) for name in dict.fromkeys(key_ids)):
        deltas = [layer.delta for layer in own if layer.steers and layer.shape == key.spec.shape]
        if not key.customer or not deltas:
            raise InputError(f"{key.id} is no customer's steering key under this policy; leave it out")
        variants.append([*house, (home.secret.key(key.spec), deltas[0])])
    return variants


def _anchor(home: Home, named: str | None) -> str:
    for name in methods.anchor_names(home, [named] if named else ()):
        if name not in (home.settings.model, home.model_source) and not holds_rows(Path(name)):
            return str(Path(name).resolve()) if Path(name).is_dir() else name
    raise InputError("fit needs another model than ours to contrast it with; name one with --anchor")
