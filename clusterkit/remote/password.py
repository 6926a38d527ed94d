"""A password that the user typed once, for all hosts."""

import threading
from collections.abc import Callable

from clusterkit import secrets
from clusterkit.errors import Refused


class Password:
    """It is tried on one host before any other, since a wrong one on hundreds would lock the account."""

    def __init__(self, text: str, purpose: str) -> None:
        self.text, self._purpose = text, purpose
        self._first_try = threading.Lock()
        self._is_proven = False
        self._refused_by: str | None = None
        secrets.remember({f"{purpose.upper()}_PASSWORD": text})

    def use(self, host: str, is_accepted: Callable[[], bool]) -> None:
        with self._first_try:
            if not (self._is_proven or self._refused_by):
                self._is_proven = is_accepted()
                if self._is_proven:
                    return
                self._refused_by = host
        if self._refused_by:
            raise Refused(f"{self._refused_by} refused the {self._purpose} password, so no other host was given it")
        if not is_accepted():
            raise Refused(f"it refused the {self._purpose} password, which other hosts accept")
