"""Whatever the Hub's client raises, as one line with the service's own reason and a remedy that fits it.

The client's two majors use different HTTP libraries and wrap their errors, so classes go by name, down the chain of
causes. Xet raises built-in classes, with the status only in the text. LFS and the card's check raise ValueError.
"""

import errno
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import BundleError, causes
from ..redaction import reason, without_secrets

LOGIN = "run `hf auth login` with a token that may write, or set HF_TOKEN"
_LATER = "run it again later"
_BY_CLASS = {
    "OfflineModeIsEnabled": ("offline mode is on", "unset HF_HUB_OFFLINE"),
    "RevisionNotFoundError": ("there is no such revision", "check its name"),
    "GatedRepoError": ("the repo is gated", "ask for access on its page, and run `hf auth login`"),
}
# Status 429 always passes with time, even where its text speaks of a quota or offers a plan with more storage.
_RATE_LIMITS = {
    r"limit.*(repo\w* creation|creat\w+ (of )?(new )?repo)|too many repo": (
        "upload to a repo that exists, or wait until that limit is lifted"
    ),
    r"egress|bandwidth": "wait until that limit is lifted, or raise it",
    r"daily|per day": "wait until that daily limit is lifted",
}
# The Hub sends the same status for different causes, so its message is looked at before the status.
_BY_WORDS = {
    r"storage (limit|space|quota)|quota": "free some storage, or raise the account's limit",
    **_RATE_LIMITS,
    r"create_pr|pull request": "pass --create-pr, or use a token that may write there",
    r"metadata|yaml": "mend the top of README.md",
    r"disabled": "only the Hub's staff can change that",
}
_BY_STATUS = {
    401: f"check the name, since a private repo looks like a missing one, and {LOGIN}",
    402: "see to the account's plan or billing",
    403: "check the name, and that your account and its token have the right to do this there",
    404: "check the name",
    408: _LATER,
    409: "another change is under way there; run it again",
    412: "someone else changed the branch meanwhile; run it again",
    413: "the Hub takes nothing of that size",
    429: "wait a few minutes and run it again",
}
_CONNECTION_ERRORS = {"ConnectionError", "TransportError", "RequestException", "TimeoutError", "ProtocolError"}
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_XET_STATUS = re.compile(r"HTTP status \w+ error \((\d{3}) ([^)]*)\)(?:, domain: (\S+))?")


def _remedy(status: int | None, words: str) -> str:
    if status is None or status < 500:
        for pattern, remedy in (_RATE_LIMITS if status == 429 else _BY_WORDS).items():
            if re.search(pattern, words, re.IGNORECASE):
                return remedy
    if status is None or status >= 500:
        return _LATER
    return _BY_STATUS.get(status, "mend that and run it again")


def _refusal(service: str, status: int, words: str, *, is_storage: bool = False) -> tuple[str, str]:
    """A storage server knows nothing of names or logins: it only honours a permit that the Hub has just issued."""
    remedy = _LATER if is_storage and status in (401, 403, 404) else _remedy(status, words)
    verb = "has no such repo or file" if status == 404 and not is_storage else "refused" if status < 500 else "failed"
    return f"{service} {verb} ({status}{f': {words}' if words else ''})", remedy


def _explanation(error: Exception, token: str | None) -> tuple[str, str]:
    """The cause and the remedy."""
    chain = list(causes(error))
    classes = {kind.__name__ for cause in chain for kind in type(cause).__mro__}
    if known := classes & _BY_CLASS.keys():
        return _BY_CLASS[min(known)]
    if "OIDCError" in classes:
        return f"the login by OIDC failed ({reason(error, token)})", "check HF_OIDC_RESOURCE and the trusted publisher"
    for cause in chain:
        response = getattr(cause, "response", None)
        if response is not None and (status := getattr(response, "status_code", 0)) >= 400:
            said = getattr(cause, "server_message", None) or response.headers.get("X-Error-Message") or ""
            if in_xml := re.search("<Message>(.*?)</Message>", said):  # The rest of S3's answer quotes the signature.
                said = in_xml[1]
            words = reason(said, token)
            if response.url and re.search(r"(?i)[?&](x-amz-\w+|sig(nature)?)=", str(response.url)):
                return _refusal("the Hub's storage", status, words, is_storage=True)
            return _refusal("the Hub", status, words)
        if found := _XET_STATUS.search(str(cause)):
            is_storage = not re.search("/xet-(read|write)-token", found[3] or "")
            service = "the Hub's Xet storage" if is_storage else "the Hub"
            return _refusal(service, int(found[1]), reason(found[2]), is_storage=is_storage)
    for cause in chain:
        if isinstance(cause, OSError) and (cause.errno in _DISK_ERRORS or "No space left" in str(cause)):
            place = f"{cause.filename}: " if cause.filename else ""
            return f"a local file failed ({place}{cause.strerror or reason(cause)})", "mend that, or set TMPDIR"
    if "JSONDecodeError" in classes:
        return "the Hub's answer is cut off, or not the Hub's", "check the network, any proxy and HF_ENDPOINT"
    innermost = next((cause for cause in reversed(chain) if str(cause)), error)
    words = reason(innermost, token) or type(innermost).__name__
    if classes & _CONNECTION_ERRORS:
        return f"the connection to the Hub failed or was dropped ({words})", "check the network and run it again"
    if isinstance(innermost, LookupError | TypeError | AttributeError):
        return f"the Hub's answer is not what its client expects ({innermost!r:.80})", "check any proxy and HF_ENDPOINT"
    return f"the transfer failed ({words})", _remedy(None, words)


def _redact(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_secrets(record.getMessage()), ()
    return True


@contextmanager
def explained(repo_id: str, state: str = "", *, token: str | None = None) -> Iterator[None]:
    """For calls of the client. Its errors and the warnings that it logs may hold signed URLs, which are taken out."""
    for handler in logging.getLogger("huggingface_hub").handlers:
        handler.addFilter(_redact)
    try:
        yield
    except BundleError:
        raise
    except Exception as error:  # Between them, the client and Xet raise nearly every built-in class.
        cause, remedy = _explanation(error, token)
        raise BundleError(cause, f"{remedy}. {state}".strip(), place=repo_id) from None


def xet_permit_url(error: Exception, endpoint: str) -> str | None:
    """The Hub's route that refused Xet a permit. Xet does not pass on the reason, but asking again gives it."""
    found = _XET_STATUS.search(str(error))
    is_permit = found and found[3] and found[3].startswith(f"{endpoint}/api/") and "/xet-write-token/" in found[3]
    return found[3] if found and is_permit else None
