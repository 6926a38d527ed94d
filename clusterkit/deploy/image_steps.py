"""Which set-up steps can be done once, in an image for all hosts: those that only install packages. Pure."""

import re
from itertools import takewhile

from clusterkit.plans.model import Plan

_WORDS = r"(?: +(?!-[rec]\b|\.|\S+\.(?:whl|deb|rpm|gz|txt)\b)[\w.,:=+*~!'\"\[\]-]+)*"  # no path, file or variable
_SETTINGS = r"(?:(?:export|env) +)?(?:\w+=[\w.-]+(?: +|$))*"
_QUIET = r"(?: *\d?> ?(?:/dev/null|&\d))*"
_SYSTEM = r"apt-get|apt|dnf|microdnf|yum|zypper|apk|ldconfig|set|rm -rf /var/lib/apt/lists/\*"
_PYTHON = r"(?:python3? -m )?pip3?"


def image_steps(plan: Plan) -> list[str]:
    """Return the first steps, as far as they give the same on every host and leave it all in the image."""
    if any(upload.to.startswith(("/", "~")) for upload in plan.uploads):  # such as the package manager's settings
        return []
    python_may_be_mounted = plan.init or (plan.container and plan.container.mounts)
    programs = _SYSTEM if python_may_be_mounted else f"{_SYSTEM}|{_PYTHON}"
    command = re.compile(rf"{_SETTINGS}(?:(?:{programs}){_WORDS}{_QUIET})?")

    def only_installs(step: str) -> bool:
        commands = re.split(r"&&|[;\n]", re.sub(r"(?m)^\s*#.*|\\\n", " ", step))
        return all(command.fullmatch(each.strip()) for each in commands)

    packages = plan.setup_steps[: len(plan.setup_steps) - len(plan.setup)]
    return packages + list(takewhile(only_installs, plan.setup))
