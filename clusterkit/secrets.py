"""Mask what looks like a secret."""

import re
from collections.abc import Mapping
from typing import Any

MASK = "***"
_NAME = (
    r"(?:[A-Z0-9]+_)*(?:(?:SECRET|PASSWORD|PASSWD|PASSPHRASE)(?:_[A-Z0-9]+)*"
    r"|TOKEN|CREDENTIALS?|APIKEY|(?:API|ACCESS|PRIVATE|ACCOUNT|AUTH|LICENSE|STORAGE)_KEY(?:_ID)?)"
)
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
_HINTS = ("secret", "passw", "passphrase", "token", "credential", "key")
_ASSIGNMENT = re.compile(rf"""(?<!\w)({_NAME}=)(?:'[^'\n]*'|"[^"\n]*"|[^\s'"\\]+)""", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{1,200}:)[^/\s@]{1,500}(?=@)")
_TOKEN = re.compile(r"(?:ghp_|gho_|ghs_|github_pat_|glpat-|hf_|nvapi-|AKIA)[A-Za-z0-9_-]{16,}")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*-----END [A-Z ]*PRIVATE KEY-----")
_SHORTEST_KNOWN = 6  # a shorter value would match ordinary text
_known: set[str] = set()


def remember(env: Mapping[str, str]) -> None:
    """Mask these variables' secret values from now on, wherever they turn up."""
    _known.update(
        value for name, value in env.items() if len(value) >= _SHORTEST_KNOWN and _SECRET_NAME.fullmatch(name)
    )


def mask(text: str) -> str:
    for value in tuple(_known):
        text = text.replace(value, MASK)
    lowered = text.lower()
    if any(hint in lowered for hint in _HINTS):
        text = _PRIVATE_KEY.sub(MASK, _ASSIGNMENT.sub(rf"\1{MASK}", text))
    return _TOKEN.sub(MASK, _URL_PASSWORD.sub(rf"\1{MASK}", text))


def masked(data: Any) -> Any:
    """Plain data, with secrets masked at any depth."""
    if isinstance(data, dict):
        return {key: MASK if _SECRET_NAME.fullmatch(key) else masked(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [masked(item) for item in data]
    return mask(data) if isinstance(data, str) else data


def mask_bytes(data: bytes) -> bytes:
    return mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
