"""The accounts on a lab node: root, and perhaps an ordinary user who can run rootless containers."""

import re
import subprocess
from pathlib import Path

from clusterkit.errors import InputError

USER_ID = 59999  # at the end of the range that useradd gives out
_SUBORDINATE_IDS = "2000000000:65536"


def files(user: str, password: str | None = None) -> dict[str, str]:
    """Return the files of /etc that differ from the machine's, by name."""
    passwd, group = Path("/etc/passwd").read_text(), Path("/etc/group").read_text()
    passwd = re.sub(r"(?m)^root:.*", "root:*:0:0:root:/root:/bin/bash", passwd)
    if user == "root" and password:
        raise InputError("--passwords goes with --user")
    if user == "root":
        return {"passwd": passwd, "shadow": "root:*:1::::::\n"}
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,30}", user):
        raise InputError(f"{user!r} is not a user name")

    def without_namesake(table: str) -> str:
        return re.sub(rf"(?m)^{user}:.*\n", "", table)

    sudo = {"sudoers": f"Defaults !fqdn\nroot ALL=(ALL) ALL\n{user} ALL=(ALL) ALL\n"} if password else {}
    return sudo | {
        "passwd": f"{without_namesake(passwd)}{user}:x:{USER_ID}:{USER_ID}::/home/{user}:/bin/bash\n",
        "group": f"{without_namesake(group)}{user}:x:{USER_ID}:\n",
        "shadow": f"root:*:1::::::\n{user}:{_hashed(password) if password else '*'}:1::::::\n",
        "subuid": f"{user}:{_SUBORDINATE_IDS}\n",
        "subgid": f"{user}:{_SUBORDINATE_IDS}\n",
    }


def _hashed(password: str) -> str:
    return subprocess.check_output(["openssl", "passwd", "-6", "-stdin"], input=password, text=True).strip()
