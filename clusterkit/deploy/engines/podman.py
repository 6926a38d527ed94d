"""podman, as root or rootless."""

import re
import threading
from collections.abc import Callable

from clusterkit.deploy.engines.base import shared_functions
from clusterkit.deploy.engines.oci import OciEngine
from clusterkit.remote.host import Host, Result

# Its default is 2,048 processes and threads. Releases disagree on what -1 and 0 mean, so this is the kernel's most.
_MOST_PROCESSES = 4_194_304


class Podman(OciEngine):
    def own_options(self) -> list[str]:
        options = ["--security-opt=label=disable"]
        if self.is_root or "pids_controller" in self.facts["devices"].pairs:
            options.append(f"--pids-limit={_MOST_PROCESSES}")
        # With any --ulimit, podman forgets its configured ones, and may ask for more than it is allowed.
        for what, most in re.findall(r"Max (open|proc)\D+\d+ +(\d+)", self.facts["devices"].text):
            options.append(f"--ulimit={'nofile' if what == 'open' else 'nproc'}={most}:{most}")
        if self.has("/dev/kfd") and not self.is_root:
            options.append("--group-add=keep-groups")
        return options

    def nvidia_options(self) -> list[str]:
        return ["--device=nvidia.com/gpu=all"]

    def can_pass_nvidia_gpus(self) -> bool:
        return "cdi" in self.facts["devices"].pairs

    def memlock_limits(self, most: str) -> tuple[str, str]:
        return most, ""

    def _try_pull(self, host: Host, image: str, show: Callable[[bytes], None], stop: threading.Event | None) -> Result:
        """Pull as the site's podman would. A name that it cannot place is Docker Hub's, as it is for Docker."""
        result = super()._try_pull(host, image, show, stop)
        if result.status and "short-name" in result.stdout:
            return super()._try_pull(host, f"docker.io/{image}", show, stop)
        return result

    def proxies_apart(self, host: Host) -> tuple[list[str], dict[str, str]]:
        found = host.run(f"{shared_functions()}use_login_proxies; env | grep -iE '^(https?|ftp|no)_proxy='").stdout
        return ["--http-proxy=false"], dict(line.split("=", 1) for line in found.splitlines())

    def why_stopped(self) -> str:
        if self.is_root or "ends_at_logout" not in self.facts["devices"].pairs:
            return ""
        return "; a rootless container ends at logout, unless you run `loginctl enable-linger` there"
