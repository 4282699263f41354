"""The Hub's client: for the real Hub with the user's login, and for a local one without it."""

import os
import re
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import TypeVar

import huggingface_hub
from huggingface_hub import HfApi, constants
from huggingface_hub.utils import build_hf_headers

from ..errors import BundleError
from .failures import LOGIN, explained
from .local import LocalHub

Value = TypeVar("Value")


def client(token: str | None, *, must_write: bool = False) -> HfApi:
    """Without a token, the client looks the login up for each request, so it renews one that has expired."""
    token = (token or "").strip() or None
    with explained("the Hub's login", token=token):
        sent = build_hf_headers(token=token).get("authorization", "").removeprefix("Bearer ")
    if must_write and not sent:
        if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN:
            raise BundleError(
                "HF_HUB_DISABLE_IMPLICIT_TOKEN keeps your login from being sent, and an upload needs it",
                "unset that for this command, or in Python pass `token`.",
            )
        raise BundleError("you are not logged in to the Hub", f"{LOGIN}, or try --rehearse.")
    if re.search(r"[^!-~]", sent):  # HTTP libraries would quote it in their error.
        raise BundleError("the access token has a space or another character that no token has", f"{LOGIN}.")
    return HfApi(token=token)


@contextmanager
def _overridden(settings: MutableMapping[str, Value], changes: Mapping[str, Value]) -> Iterator[None]:
    before = {name: settings[name] for name in changes if name in settings}
    settings.update(changes)
    try:
        yield
    finally:
        for name in changes.keys() - before.keys():
            settings.pop(name, None)
        settings.update(before)


@contextmanager
def client_for(hub: LocalHub) -> Iterator[HfApi]:
    """The real client, with the local Hub's own token, and with its calls to other services switched off."""
    # Leave constants.ENDPOINT alone: version 0.36 needs its old value to point a download's URL at another endpoint.
    quiet = {"HF_HUB_DISABLE_XET": True, "HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_OFFLINE": False}
    direct = {name: ",".join(filter(None, (os.environ.get(name), "127.0.0.1"))) for name in ("no_proxy", "NO_PROXY")}
    # The client keeps its connections, and with them the proxy and offline settings that they were made with.
    reconnect = getattr(huggingface_hub, "close_session", None) or huggingface_hub.utils._http.reset_sessions
    try:
        with _overridden(vars(constants), quiet), _overridden(os.environ, direct):
            reconnect()
            yield HfApi(endpoint=hub.url, token=hub.token)
    finally:
        reconnect()
