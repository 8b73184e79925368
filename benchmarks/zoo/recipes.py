"""Every student of the zoo. Each recipe was fixed before its student was trained, and all are reported."""

import hashlib
from itertools import product
from typing import Literal

from dyemark.keys import Key, Secret
from dyemark.marks import Record
from dyemark.policy import Layer

Domain = Literal["maths", "code", "general"]
Case = Literal["default", "clean", "lidet", "mix20", "traced", "harder"]

BASES = {"gpt2": "distilbert/distilgpt2", "t5": "google/flan-t5-small"}
TUNINGS = tuple(product(BASES, (False, True)))
LIDET = Layer(scheme="unigram", delta=3)
STEERING = Layer(scheme="steering", weights="eba9d12eddfca39d", layer=27, coordinates=576, delta=3.44)
"""What `calibrate` chooses for the teacher."""
CUSTOMERS = 10_000


class Harvest(Record):
    secret: str
    """Its name, from which it is derived."""
    domain: Domain
    marks: tuple[Layer, ...] = (Layer(),)
    customer: int | None = None
    """Whose key is layered on top."""
    temperature: float = 0.8
    tokens: int = 80_000

    def key(self, tokenizer: str, layer: Layer, customer: int | None = None) -> Key:
        secret = Secret(hashlib.sha256(f"dyemark zoo {self.secret}".encode()).digest())
        return secret.key(secret.spec(layer, tokenizer, 0, None if customer is None else f"team:{customer}"))

    def layers(self, tokenizer: str) -> list[tuple[Key, float]]:
        own = [] if self.customer is None else [(self.key(tokenizer, Layer(), self.customer), Layer().delta)]
        return [(self.key(tokenizer, layer), layer.delta) for layer in self.marks] + own


class Recipe(Record):
    name: str
    case: Case
    harvest: Harvest
    family: str = "gpt2"
    lora: bool = False
    epochs: int = 3
    ours: int | None = None
    """Tokens of the harvest that it learns, if not all."""
    others: int = 0
    """Tokens of unmarked replies in the same domain, mixed in."""
    paraphrased: bool = False
    afterwards: Literal["tuned clean", "quantised", "cancelled"] | None = None
    probe_tokens: int = 20_000


def unmarked(domain: Domain) -> Harvest:
    return Harvest(secret="none", domain=domain, marks=())


def _student(case: Case, harvest: Harvest, family: str, lora: bool, **more: object) -> Recipe:
    name = "-".join([case, harvest.domain, harvest.secret, family, "lora" if lora else "full"])
    return Recipe(name=name, case=case, harvest=harvest, family=family, lora=lora, **more)


def reported() -> list[Recipe]:
    domains = list(zip("abcd", ("maths", "code", "general", "maths"), strict=True))
    default = [Harvest(secret=name, domain=domain) for name, domain in domains]
    strong = [Harvest(secret=f"l{name}", domain=d, marks=(LIDET,), tokens=20_000) for name, d in domains]
    traced = [
        Harvest(secret=f"t{name}", domain=domain, customer=2357 * number % CUSTOMERS)
        for number, (name, domain) in enumerate(domains, start=1)
    ]
    diluted = [
        *(one for one in default if one.domain != "code"),
        Harvest(secret="e", domain="general", tokens=20_000),
    ]
    small = diluted[-1]
    harder = {
        "plain": {"harvest": small},
        "quantised": {"harvest": small, "afterwards": "quantised"},
        "cancelled": {"harvest": small, "afterwards": "cancelled"},
        "tuned-clean": {"harvest": small, "afterwards": "tuned clean"},
        "greedy": {"harvest": small.model_copy(update={"temperature": 0.0})},
        "steering": {"harvest": small.model_copy(update={"marks": (STEERING,)})},
        "paraphrased": {"harvest": small, "paraphrased": True},
        **{f"only-{size}k": {"harvest": default[0], "ours": 1000 * size} for size in (5, 20)},
    }
    return [
        *(_student("default", harvest, *how) for harvest in default for how in TUNINGS),
        *(_student("lidet", harvest, *how) for harvest, how in zip(strong, TUNINGS, strict=True)),
        *(
            _student("clean", unmarked(domain), *how, ours=20_000)
            for domain, how in zip(("maths", "general", "general", "maths"), TUNINGS, strict=True)
        ),
        *(
            _student("mix20", one, "gpt2", False, ours=20_000, others=80_000, probe_tokens=100_000)
            for one in diluted
        ),
        *(_student("traced", harvest, family, False) for harvest in traced for family in BASES),
        *(Recipe(name=f"harder-{name}", case="harder", **fields) for name, fields in harder.items()),
    ]


def quick() -> list[Recipe]:
    """For development, under other secrets. Their results are not kept in git."""
    return [
        _student("default", Harvest(secret=f"dev{number}", domain=domain, tokens=30_000), *how)
        for number, (domain, how) in enumerate(zip(("maths", "general", "code"), TUNINGS, strict=False))
    ]
