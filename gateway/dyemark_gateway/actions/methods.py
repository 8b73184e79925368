"""The detection methods by name, wired to a home, each with the keys that it can test."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from dyemark.errors import InputError
from dyemark.home import Home
from dyemark.keys import Key
from dyemark.progress import Progress, silent
from dyemark.suspects import Probing
from dyemark_detectors.anchors import anchor_replies
from dyemark_detectors.methods import ExactMethod, PublishedMethod
from dyemark_detectors.reference import Reference
from dyemark_detectors.tokens.lidet import Anchors, Lidet
from dyemark_detectors.tokens.weights import TokenWeights
from dyemark_detectors.weighing import Weigher
from dyemark_gateway.actions import engines

if TYPE_CHECKING:
    from dyemark.models.causal import CausalModel

Command = Literal["check", "audit", "probe"]
_ALL: tuple[Command, ...] = ("check", "audit", "probe")


class Kit(NamedTuple):
    """What a method may be built from."""

    home: Home
    anchors: Anchors
    reference: Reference | None
    model: CausalModel | None
    """Ours, for a method that tests steering keys."""


class Entry(NamedTuple):
    tests: Literal["token marks", "steering keys", "what `fit` taught it"]
    commands: tuple[Command, ...]
    build: Callable[[Kit], Any]
    """Gives an `ExactMethod`, or else a `PublishedMethod`."""
    exact: bool = False


def _gradient(kit: Kit) -> ExactMethod:
    from dyemark_detectors.signatures.gradient import GradientWeights

    assert kit.model
    return GradientWeights(kit.home.settings.model, kit.model)


def _cosine(kit: Kit) -> PublishedMethod:
    from dyemark_detectors.signatures.published import Cosine

    assert kit.model
    return Cosine(kit.home.settings.model, kit.model)


def _residual(kit: Kit) -> ExactMethod:
    return TokenWeights(kit.home.tokenizer, kit.reference or engines.reference(kit.home))


def _taught(name: str, *commands: Command) -> Entry:
    return Entry("what `fit` taught it", commands, lambda kit: _fitted(kit.home, name))


METHODS = {
    "residual": Entry("token marks", _ALL, _residual, exact=True),
    "counts": Entry("token marks", _ALL, lambda kit: TokenWeights(kit.home.tokenizer), exact=True),
    "gradient": Entry("steering keys", _ALL, _gradient, exact=True),
    "lidet": Entry("token marks", ("audit", "probe"), lambda kit: Lidet(kit.home.tokenizer, kit.anchors)),
    "cosine": Entry("steering keys", ("check", "audit"), _cosine),
    "mlp": _taught("mlp", "check", "audit"),
    **{name: _taught(name, "check") for name in ("lda", "perplexity", "contrast")},
}

EXACT = tuple(name for name, entry in METHODS.items() if entry.exact)
FOR_CHECK, FOR_AUDIT, _FOR_MARKS = (
    tuple(name for name, entry in METHODS.items() if command in entry.commands) for command in _ALL
)
FOR_WORKS = ("works", "imsi", "mldd")
FOR_PROBE = (*_FOR_MARKS, *FOR_WORKS, "sealed")


def anchor_names(home: Home, names: Sequence[str]) -> Sequence[str]:
    """Those that are named, or else those of the settings, whose paths start from the home."""
    return names or [
        str(home.path / name) if (home.path / name).exists() else name for name in home.settings.anchors
    ]


def anchors(home: Home, names: Sequence[str], progress: Progress) -> Anchors:
    return partial(anchor_replies, anchor_names(home, names), database=home.database, progress=progress)


def require_known(name: str | None, known: Sequence[str], anchored: Sequence[str] = ()) -> None:
    if name is not None and name not in known:
        raise InputError(f"there is no method {name} here; choose {', '.join(known[:-1])} or {known[-1]}")
    if anchored and name != "lidet":
        raise InputError("only lidet takes anchors; leave out --anchor, or choose --method lidet")


def choose(
    home: Home,
    name: str | None,
    keys: Sequence[Key],
    named: bool,
    anchored: Sequence[str],
    progress: Progress,
    reference: Reference | None = None,
    counting: bool = False,
) -> tuple[Weigher | PublishedMethod, list[Key]]:
    """With no name, `residual` for token marks and `gradient` for steering. No `named` key is left out."""
    names = [name] if name else ["counts" if counting else "residual", "gradient"]
    entries, kit = (
        [METHODS[one] for one in names],
        Kit(home, anchors(home, anchored, progress), reference, None),
    )
    tested = [entry.tests for entry in entries]
    if tested == ["what `fit` taught it"]:
        if named:
            raise InputError(f"{name} knows only {tested[0]}; leave out --key")
        return entries[0].build(kit), []
    tokens = [key for key in keys if not key.spec.steers and "token marks" in tested]
    steering = [key for key in keys if key.spec.steers and "steering keys" in tested]
    if len(tokens) + len(steering) < (len(keys) if named else 1):
        raise InputError(f"{name} tests only {tested[0]}; leave out --method, or name such a key with --key")
    model, steering = _steered_model(home, names[-1], steering, named, bool(tokens))
    needed = (entry for entry in entries if (tokens if entry.tests == "token marks" else steering))
    built = [entry.build(kit._replace(model=model)) for entry in needed]
    method = Weigher(home.tokenizer, *built, progress=progress) if entries[0].exact else built[0]
    return method, tokens + steering


def for_marks(
    home: Home,
    name: str | None,
    keys: Sequence[Key],
    probing: Probing,
    anchored: Sequence[str] = (),
    progress: Progress = silent,
    reference: Reference | None = None,
) -> tuple[Weigher | PublishedMethod, list[Key]]:
    """For a probe. With no name, token marks are weighed as `probing` says."""
    return choose(
        home, name, keys, False, anchored, progress, reference, name is None and probing.method == "counts"
    )


def _steered_model(
    home: Home, name: str, keys: list[Key], named: bool, others: bool
) -> tuple[CausalModel | None, list[Key]]:
    """Our model, and the steering keys that were made for its weights.

    Keys of an earlier checkpoint or of another model are passed over, so long as something is left to test.
    """
    if not keys:
        return None, []
    serving = {layer.shape for layer in engines.steering_needed(home)}
    essential = [key for key in keys if named or key.spec.shape in serving]
    if others and not essential and not engines.has_weights(home):
        return None, []
    model = engines.local_model(home, f"the {name} method", ", or choose --method residual" * others)
    sites = model.residual.sites
    fitting = [key for key in keys if key.spec.weights == sites.weights]
    for key in essential + (fitting if fitting or others else keys):
        sites.require(key.spec)
    return model if fitting else None, fitting


def _fitted(home: Home, name: str) -> PublishedMethod:
    from dyemark.models.causal import CausalModel
    from dyemark_detectors.signatures.classifiers import Classifiers
    from dyemark_detectors.signatures.published import Mlp, Recognition

    classifiers = Classifiers.load(home.classifiers_file)
    if name == "mlp" and classifiers.mlp is None:
        raise InputError("`fit` found no steering key; add one to `marks`, and run `dyemark fit` again")
    model = engines.local_model(home, f"the {name} method")
    if classifiers.weights != model.residual.sites.weights:
        raise InputError(f"{home.classifiers_file} was trained on other weights; run `dyemark fit` again")
    if name == "mlp":
        return Mlp(home.settings.model, model, classifiers)
    anchor = CausalModel(classifiers.anchor) if name == "contrast" else None
    return Recognition(name, home.settings.model, model, anchor, classifiers)
