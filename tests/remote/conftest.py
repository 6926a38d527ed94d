from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def servers(labs):
    return labs.fresh(3)


class Site:
    def __init__(self, lab, ckit):
        self.lab, self._ckit = lab, ckit
        self.ip = lab.addresses
        self.key = lab.layout.folder / "id_ed25519"
        self.host_key = " ".join((lab.layout.folder / "etc/ssh/lab_host_key.pub").read_text().split()[:2])
        self.known = Path("known hosts").absolute()
        self.known.write_text(f"198.18.* {self.host_key}\n")

    def config(self, text="", key=True):
        names = "".join(f"Host {name}\n HostName {ip}\n" for name, ip in self.ip.items())
        identity = f" IdentityFile {self.key}\n" if key else ""
        Path("config").write_text(
            f'{text}\n{names}Host *\n User {self.lab.USER}\n UserKnownHostsFile "{self.known}"\n{identity}'
        )

    def ask(self, command="hostname", *args, hosts="node01", status=0, env=None):
        done = self._ckit(
            "exec", command, "--hosts", hosts, "--ssh-config", "config", "--json", *args, status=status, env=env
        )
        return done.json["hosts"]

    def reconfigure(self, node, lines):
        self.lab.on(node, f"""cd /etc/ssh; [ -e original ] || cp lab_sshd_config original
printf '%s\\n' '{lines}' | cat - original >lab_sshd_config; kill -HUP $(cat /run/sshd.pid); sleep 0.3""")  # fmt: skip

    def logins(self, node):
        return int(self.lab.on(node, "grep -c Accepted /var/log/sshd.log", check=False))


@pytest.fixture
def site(servers, ckit):
    site = Site(servers, ckit)
    site.config()
    return site
