"""A host's shells as root. The lease runs under sudo too, or it could not end root's processes."""

from clusterkit.errors import Refused
from clusterkit.remote.host import Host
from clusterkit.remote.password import Password
from clusterkit.remote.quoting import quote

_WITH_PASSWORD = ["sudo", "-S", "-k", "-p", ""]  # -k, so that it always takes the line that we send


class Sudo:
    def __init__(self, password: Password | None) -> None:
        self._password = password
        self._entered: dict[str, Host] = {}

    def on(self, host: Host) -> Host:
        if host.name not in self._entered:
            self._entered[host.name] = self._enter(host)
        return self._entered[host.name]

    def _enter(self, host: Host) -> Host:
        password = self._password
        if not password or host.run("sudo -n -k true").status in (0, 127):
            return host.inside(["sudo", "-n"])

        def is_accepted() -> bool:
            """Try it alone first: after a wrong one, sudo would take our script for the next tries."""
            tried = host.run(f"printf '%s\\n' {quote(password.text)} | LC_ALL=C sudo -S -k -p '' true")
            if tried.status and "try again" not in tried.stderr and "incorrect password" not in tried.stderr:
                raise Refused(tried.stderr.strip().partition("\n")[0] or "sudo failed")
            return not tried.status

        password.use(host.name, is_accepted)
        root = host.inside(_WITH_PASSWORD)
        root.wrapper_input = f"{password.text}\n"
        return root
