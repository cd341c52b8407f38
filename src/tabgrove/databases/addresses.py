"""A server's URL, and keeping its password out of everything that is shown."""

import os
import re
from collections.abc import Callable
from urllib.parse import quote, unquote

_URL = re.compile(r"[A-Za-z][\w+.-]+://")
# The password runs to the last @ before any parameters, as people leave @ and / in it unescaped.
_OF_USER = re.compile(r"(?<=[a-z\d]):/+[^:/@\s]*:(?P<password>(?:(?!\?\w+=).)*)@")
_OF_PARAMETER = re.compile(r"[?&](?:ssl)?password=(?P<password>[^&\s]*)")
_HIDDEN = "***"


def is_url(source: object) -> bool:
    return isinstance(source, str) and _URL.match(source) is not None


def escaped(url: str) -> str:
    """Return the URL as libpq wants it, without SQLAlchemy's name of a driver."""
    url = re.sub(r"^(\w+)\+\w+:", r"\1:", url)
    return _with_passwords(url, lambda password: quote(unquote(password), safe=""))


def shown(text: str) -> str:
    """Return a URL, or any text that may hold one, without its passwords."""
    return _with_passwords(text, lambda _: _HIDDEN)


def without_secrets(message: str, url: str) -> str:
    """A driver may quote any part of what it was given."""
    found = [each["password"] for x in (_OF_USER, _OF_PARAMETER) for each in x.finditer(url)]
    secrets = {*found, *map(unquote, found), os.environ.get("PGPASSWORD", "")} - {""}
    secrets |= {quote(each, safe="") for each in secrets}
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, _HIDDEN)
    return message


def _with_passwords(text: str, change: Callable[[str], str]) -> str:
    for pattern in (_OF_PARAMETER, _OF_USER):
        for found in reversed(list(pattern.finditer(text))):
            start, end = found.span("password")
            text = text[:start] + change(found["password"]) + text[end:]
    return text
