"""Names that carry the user and the deployment, so that we only ever touch our own."""

import getpass
import hashlib
import os
import re

import msgspec

from clusterkit.plans.model import Plan

OWNER_LABEL = "clusterkit.owner"


def slug(text: str, length: int = 40) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-") or digest(text, length=6)


def digest(*parts: object, length: int = 12) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:length]


def deployment_name(plan: Plan, image: str | None = None) -> str:
    """Name a plan's deployment, or its container for one image. Two files that give one name do not share it."""
    several = image is not None and len(set(plan.images) - {None}) > 1
    own = f"{slug(plan.name, 24)}-{digest(plan.file, length=6)}" if plan.file else slug(plan.name)
    return own + (f"--{digest(image, length=6)}" if several else "")


def local_user() -> str:
    try:
        return slug(getpass.getuser(), 24)
    except KeyError, OSError:  # a container's user may have no name
        return f"uid{os.getuid()}"


def owner(login: str) -> str:
    """Two people who share a login on the hosts still differ by their names here."""
    return "-".join(dict.fromkeys((local_user(), slug(login, 24))))
