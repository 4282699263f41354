"""Keeps access tokens, logins and signed queries out of what we print or pass on."""

import os
import re

_SECRET_VARIABLE = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|KEY|CREDENTIALS?|OIDC)(_|$)", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
# Some libraries quote a URL without its scheme and host. A bare question mark may be a glob's.
_QUERY = re.compile(r"(://[^?\s]*)\?[^\s'\"]*|\?[\w%.-]+=[^\s'\"]*")
_TOKEN = re.compile(r"\bhf_(oauth_|jwt_)?[A-Za-z0-9]{20,}[\w.-]*|(?<=Bearer )[^\s'\"]+")
_SHORTEST_SECRET = 8


def is_secret_variable(name: str, value: str) -> bool:
    return bool(_SECRET_VARIABLE.search(name) or _LOGIN.search(value))


def plain_url(text: str) -> str:
    """Takes logins and queries out of URLs: either may hold an access token."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def without_secrets(text: str, *known: str | None) -> str:
    """For text from outside, such as a library's error. `known` are secrets that are not in the environment."""
    in_environment = (value for name, value in os.environ.items() if re.search("(TOKEN|SECRET|_KEY|PASSWORD)$", name))
    for secret in (*known, *in_environment):
        if secret and len(secret.strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret.strip(), "***")
    return _TOKEN.sub("***", plain_url(text))


def reason(text: object, *known: str | None) -> str:
    """A service's own words, as a short part of one line."""
    words = without_secrets(" ".join(str(text).split()), *known).rstrip(".")
    return words if len(words) <= 400 else f"{words[:400]} ..."
