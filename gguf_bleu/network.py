"""The Hub's failures, told as a cause and a next step."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from gguf_bleu.errors import Error, InputError, RunError, UnreachableError

# Some mirrors ask for a timeout of decades, with which the HTTP client cannot connect.
_LONGEST_TIMEOUT = 24 * 3600


def refusal(subject: str, status: int) -> Error:
    if status in (401, 403):
        return InputError(
            f"The Hub refused {subject} ({status}): it is misspelt, private or gated.\n"
            "Check the name. For a gated repo, accept its terms on the Hub and set HF_TOKEN."
        )
    if status == 404:
        return InputError(f"The Hub does not have {subject} (404).\nCheck the name.")
    if status == 429:
        return RunError(
            f"The Hub is limiting requests for {subject} (429).\n"
            "Wait a few minutes or set HF_TOKEN, then run the same command again."
        )
    return UnreachableError(f"The Hub answered {status} for {subject}.\nTry again later.")


def _clean_token() -> None:
    """A pasted token can bring invisible characters, on which the clients fail. They read it anew."""
    from huggingface_hub import get_token

    token = get_token() or ""
    visible = "".join(c for c in token if c.isprintable() and not c.isspace())
    if not visible.isascii():
        raise InputError("HF_TOKEN has characters that no token has.\nCopy it again from the Hub.")
    if visible != token:
        os.environ["HF_TOKEN"] = visible


def _require_usable_proxy() -> None:
    import httpx2
    from huggingface_hub import get_session

    try:
        get_session()
    except ValueError, httpx2.InvalidURL:
        raise InputError(
            "The proxy in ALL_PROXY, HTTPS_PROXY or HTTP_PROXY cannot be used.\n"
            "Give it as http://HOST:PORT or socks5://HOST:PORT, or unset that variable."
        ) from None


@contextmanager
def reaching(subject: str, otherwise: str) -> Iterator[None]:
    """The clients' own messages are never passed on: they can hold signed URLs or a token."""
    import httpx2
    from huggingface_hub import constants, errors
    from socksio import SOCKSError

    _clean_token()
    _require_usable_proxy()
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT)
    try:
        yield
    except errors.HfHubHTTPError as error:
        raise refusal(subject, error.response.status_code) from None
    except errors.HFValidationError:
        raise InputError(f"{subject} is not a valid name on the Hub.\nUse owner/repo.") from None
    except httpx2.HTTPError, SOCKSError, ConnectionError, errors.LocalEntryNotFoundError:
        if constants.HF_HUB_OFFLINE:
            raise UnreachableError(
                f"{subject} is not on this machine, and HF_HUB_OFFLINE is set.\n"
                f"Unset it, or {otherwise}."
            ) from None
        raise UnreachableError(
            f"The Hub cannot be reached for {subject}.\n"
            "Check the connection, any proxy and HF_ENDPOINT, and run the same command again, "
            f"or {otherwise}."
        ) from None
