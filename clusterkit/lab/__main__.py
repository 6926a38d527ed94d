"""The part of a lab task that runs as root, under sudo."""

import json
import sys
from collections.abc import Callable

from clusterkit.errors import ClusterkitError
from clusterkit.lab import faults, nodes
from clusterkit.lab.layout import Lab

_ACTIONS: dict[str, Callable[..., None]] = {
    "up": nodes.up,
    "down": nodes.down,
    "fault": faults.inject,
    "heal": faults.heal,
}


def act(name: str, action: str, *arguments: object) -> None:
    _ACTIONS[action](Lab(name), *arguments)


if __name__ == "__main__":
    try:
        act(*json.loads(sys.argv[1]))
    except ClusterkitError as error:
        sys.exit(f"error: {error}")
