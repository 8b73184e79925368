"""`verify`. It needs no home."""

from collections.abc import Sequence
from pathlib import Path

from cryptography.x509 import load_pem_x509_certificates
from pydantic import ValidationError

from dyemark.bundles import MAX_FILE_BYTES, open_bundle
from dyemark.commitments import Disclosure
from dyemark.errors import InputError, first_fault
from dyemark.files import open_text
from dyemark.progress import Progress, silent
from dyemark_detectors.verifying.results import Verification
from dyemark_detectors.verifying.verifier import Verifier


def _text(path: Path) -> str:
    with open_text(path) as file:
        return file.read(MAX_FILE_BYTES)


def _disclosure(path: Path) -> Disclosure:
    try:
        return Disclosure.model_validate_json(_text(path))
    except ValidationError as error:
        cause = first_fault(error).partition(";")[0]
        raise InputError(f"{path}: not a disclosed key ({cause}); give one from `keys disclose`") from None


def verify(
    path: Path,
    keys: Sequence[Path] = (),
    reference: str | None = None,
    authority: Path | None = None,
    signer: str | None = None,
    progress: Progress = silent,
) -> Verification:
    disclosures = [_disclosure(one) for one in keys]
    try:
        roots = load_pem_x509_certificates(_text(authority).encode()) if authority else []
    except ValueError:
        raise InputError(f"{authority}: holds no certificate; give the authority's root, as PEM") from None
    with open_bundle(path) as bundle:
        return Verifier(bundle, disclosures, reference, roots, signer, progress).run()
