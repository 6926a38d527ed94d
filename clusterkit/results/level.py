"""How a check of a node came out. It stands apart from the record, which takes long to import."""

from typing import Literal

Level = Literal["failed", "warning", "could-not-check", "ok"]
