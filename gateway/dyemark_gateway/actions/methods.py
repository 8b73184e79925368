"""The detection methods by name, wired to a home, each with the keys that it can test."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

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

EXACT = ("residual", "counts", "gradient")
FITTED = ("mlp", "lda", "perplexity", "contrast")
_FOR_TOKENS = ("residual", "counts", "lidet")

FOR_CHECK = (*EXACT, "cosine", *FITTED)
FOR_AUDIT = (*EXACT, "lidet", "cosine", "mlp")
FOR_WORKS = ("works", "imsi", "mldd")
FOR_PROBE = (*EXACT, "lidet", *FOR_WORKS, "sealed")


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
    if name in FITTED:
        if named:
            raise InputError(f"{name} knows only what `fit` taught it; leave out --key")
        return _fitted(home, name), []
    tokens = [key for key in keys if not key.spec.steers and name in (None, *_FOR_TOKENS)]
    steering = [key for key in keys if key.spec.steers and name not in _FOR_TOKENS]
    if len(tokens) + len(steering) < (len(keys) if named else 1):
        kind = "token marks" if name in _FOR_TOKENS else "steering keys"
        raise InputError(f"{name} tests only {kind}; leave out --method, or name such a key with --key")
    if name == "lidet":
        return Lidet(home.tokenizer, anchors(home, anchored, progress)), tokens
    model, steering = _steered_model(home, name or "gradient", steering, named, bool(tokens))
    if model and name == "cosine":
        from dyemark_detectors.signatures.published import Cosine

        return Cosine(home.settings.model, model), steering
    methods: list[ExactMethod] = []
    if tokens:
        reference = None if counting or name == "counts" else reference or engines.reference(home)
        methods.append(TokenWeights(home.tokenizer, reference))
    if model:
        from dyemark_detectors.signatures.gradient import GradientWeights

        methods.append(GradientWeights(home.settings.model, model))
    return Weigher(home.tokenizer, *methods, progress=progress), tokens + steering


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
) -> "tuple[CausalModel | None, list[Key]]":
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
