"""Install the user's public key, as ssh-copy-id does."""

import re
from collections.abc import Sequence
from pathlib import Path

from clusterkit.errors import InputError
from clusterkit.hosts.text import read_text
from clusterkit.remote.host import Host
from clusterkit.scripts import script

_KEY = re.compile(r"(?:ssh|ecdsa|sk)-[\w@.-]+ +(AAAA[A-Za-z0-9+/]+=*)(?: .*)?")


def read_public_key(given: str | None, identities: Sequence[Path]) -> str:
    """Return the key's line: the given file's, or that of the first identity which ssh would offer."""
    files = [Path(given).expanduser()] if given else identities
    beside = (Path(f"{str(file).removesuffix('.pub')}.pub") for file in files)
    path = next((each for each in beside if each.is_file()), files[0] if given else None)
    if path is None:
        raise InputError("you have no public key; make one with ssh-keygen, or name one with --key")
    line = read_text(path).strip()
    if not _KEY.fullmatch(line):
        raise InputError(f"{path}: not a public key in OpenSSH's format, which is one line such as ssh-ed25519 AAAA...")
    return line


def install_key(host: Host, line: str) -> str:
    text = script(Path(__file__).with_name("install_key.sh"), line=line, key=line.split()[1])
    return host.run(text).checked("install the key").strip()
