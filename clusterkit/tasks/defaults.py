"""What Invoke's configuration and the password prompts add to the options of a chain."""

import getpass
import os
import sys
from collections.abc import Mapping
from typing import Any

from invoke.config import Config

from clusterkit.errors import InputError, suggestion

_KEYS = ("plan", "hosts", "ssh_config")
_TASKS_WITH_A_PLAN = {"plan", "deploy", "build", "run", "teardown", "export", "bisect"}


def with_defaults(given: Mapping[str, Any], tasks: set[str], config: Config) -> dict[str, Any]:
    options, defaults = dict(given), _section(config)
    # For the other tasks a plan means "inside its container", which nobody expects of a default.
    if tasks & _TASKS_WITH_A_PLAN and "plan" in defaults and not given.keys() & {"binary", "resume"}:
        options.setdefault("plan", defaults["plan"])
    if "ssh_config" in defaults and "resume" not in given and not os.environ.get("CLUSTERKIT_SSH_CONFIG"):
        options["default_ssh_config"] = os.path.expanduser(defaults["ssh_config"])
    options["default_hosts"] = defaults.get("hosts")
    options["sudo_password"] = config.sudo.password
    options["login_password"] = config.get("connect_kwargs", {}).get("password")  # where Fabric keeps it
    asks = options.pop("prompt_for_login_password", False)
    if given.get("detach") and (asks or "--prompt-for-sudo-password" in sys.argv):
        raise InputError("a detached chain cannot ask for a password; install your key with copy-id first")
    if asks and not given.get("dry"):
        try:
            options["login_password"] = getpass.getpass("Login password for the hosts: ")
        except EOFError:
            raise InputError("no password was typed") from None
    return options


def _section(config: Config) -> dict[str, str]:
    section = config.get("clusterkit") or {}
    if not hasattr(section, "items"):
        raise InputError(f"`clusterkit` in Invoke's configuration file should be a mapping of {', '.join(_KEYS)}")
    found = {str(key).replace("-", "_"): value for key, value in section.items() if value is not None}
    for key, value in found.items():
        if key not in _KEYS:
            raise InputError(f"unknown key clusterkit.{key} in Invoke's configuration file; {suggestion(key, _KEYS)}")
        if not isinstance(value, str):
            raise InputError(f"clusterkit.{key} in Invoke's configuration file should be text, as on the command line")
    return found
