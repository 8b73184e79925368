"""RFC 3161 timestamps of a commitment. The message is its 64 hexadecimal digits."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime

import httpx
from cryptography.x509 import Certificate
from rfc3161_client import (
    HashAlgorithm,
    TimestampRequestBuilder,
    VerificationError,
    VerifierBuilder,
    decode_timestamp_response,
)

from dyemark.errors import DyemarkError, first_line


def request(url: str, commitment: str) -> bytes:
    """The authority learns only a hash of the commitment."""
    query = TimestampRequestBuilder(commitment.encode(), HashAlgorithm.SHA256).build().as_bytes()
    try:
        answer = httpx.post(url, content=query, headers={"content-type": "application/timestamp-query"})
        stamped_at(answer.raise_for_status().content, commitment)
    except (httpx.HTTPError, ValueError) as error:
        raise DyemarkError(f"{url} gave no timestamp ({first_line(error)}); check the URL") from None
    return answer.content


def stamped_at(token: bytes, commitment: str, roots: Sequence[Certificate] = ()) -> datetime:
    """Raises ValueError unless it dates this commitment. Only with `roots` is its signature checked."""
    response, digest = decode_timestamp_response(token), hashlib.sha256(commitment.encode()).digest()
    if response.status or response.tst_info.message_imprint.message != digest:
        raise ValueError("it is not for this commitment")
    try:
        if roots:
            VerifierBuilder(roots=list(roots)).build().verify(response, digest)
    except VerificationError:
        raise ValueError("it was not signed by that authority") from None
    return response.tst_info.gen_time.replace(tzinfo=UTC)
