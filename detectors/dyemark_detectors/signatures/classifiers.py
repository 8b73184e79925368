"""The classifiers that `fit` trains, on disk. skops loads only types that it trusts, and runs no code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import skops.io

from dyemark.errors import InputError, first_line
from dyemark.files import new_file
from dyemark_detectors.signatures.recognition import Recogniser

FORMAT = 1


@dataclass(frozen=True)
class Classifiers:
    weights: str
    """The fingerprint of the model that they were trained on."""
    anchor: str
    recogniser: Recogniser
    mlp: Any
    """None where the home has no steering key."""
    mlp_layer: int
    classes: list[str]
    """For each class of the MLP, its keys' IDs joined with "+". The first is empty: unsteered."""

    def save(self, path: Path) -> None:
        fields = vars(self) | {"format": FORMAT, "recogniser": self.recogniser._asdict()}
        with new_file(path, private=True, replace=True) as file:  # The MLP has learned what the keys do.
            file.write(skops.io.dumps(fields))

    @classmethod
    def load(cls, path: Path) -> Classifiers:
        if not path.exists():
            raise InputError("this method must be trained first; run `dyemark fit FILE` on text by people")
        try:
            fields = skops.io.load(path)
            if fields.pop("format") != FORMAT:
                raise ValueError("another release wrote it")
            return cls(**fields | {"recogniser": Recogniser(**fields["recogniser"])})
        except Exception as error:  # a damaged archive can fail in any part of skops
            raise InputError(f"{path} does not load ({first_line(error)}); run `dyemark fit` again") from None
