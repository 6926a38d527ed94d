"""What Docker and podman have in common."""

import random
import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence

from clusterkit.deploy.engines.base import (
    INSIDE,
    SCRIPTS,
    ContainerSpec,
    Engine,
    Started,
    shared_functions,
    split_secrets,
)
from clusterkit.deploy.naming import OWNER_LABEL, digest
from clusterkit.errors import HostError
from clusterkit.plans.model import HOST_IMAGE
from clusterkit.remote.fanout import interrupted
from clusterkit.remote.host import TRANSFER_TIMEOUT, Host, Result
from clusterkit.remote.quoting import exports, join
from clusterkit.scripts import script

_HOST_IMAGE_TAG = "localhost/clusterkit-host:2"
_IMAGE_MISSING = 3
_PULL_PAUSES = (5, 20, 60)  # seconds, while the registry is overloaded
_OVERLOADED = re.compile(r"(?i)toomanyrequests|too many requests|service unavailable|bad gateway")
_ADVICE = {
    "unresolvable CDI devices": "As root there, run: nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml",
    "could not select device driver": "Install NVIDIA's container toolkit there, and restart Docker.",
    "network file system": "Rootless podman cannot keep images on NFS: set a local graphroot in storage.conf.",
    "insufficient UIDs or GIDs": "Rootless podman needs a range for this user in /etc/subuid and /etc/subgid.",
}


class OciEngine(Engine):
    @abstractmethod
    def own_options(self) -> list[str]:
        """Return the options of `run` that only this engine takes."""

    @abstractmethod
    def nvidia_options(self) -> list[str]: ...

    @abstractmethod
    def can_pass_nvidia_gpus(self) -> bool: ...

    @abstractmethod
    def memlock_limits(self, most: str) -> tuple[str, str]:
        """Return the limit to ask for, and the one to try if that is refused. `most` is this user's, in bytes."""

    def pull_script(self, image: str) -> str:
        return join([*self.command, "pull", image])

    def command_passing(self, names: Collection[str]) -> Sequence[str]:
        """Return the engine's command, such that it sees these variables of ours."""
        if names and self.command[0] == "sudo":
            return ["sudo", f"--preserve-env={','.join(names)}", *self.command[1:]]
        return self.command

    def describe_start(self, spec: ContainerSpec) -> str:
        fetch = "" if spec.image == HOST_IMAGE else f"{self.pull_script(spec.image)}\n"
        run = [*self.command, "run", "-d", "--name", self.container(spec.deployment), "--ulimit", "memlock=-1:-1"]
        image = _HOST_IMAGE_TAG if spec.image == HOST_IMAGE else spec.image
        return fetch + join([*run, *self._options(spec), "--entrypoint", "sleep", image, "2147483647"])

    def start_script(self, spec: ContainerSpec) -> str:
        options, secret = self._options(spec), split_secrets(spec.settings.options)[1]
        most = self.facts["devices"].pairs.get("memlock", "unlimited")
        memlock, fallback = ("-1", "") if most == "unlimited" else self.memlock_limits(str(int(most) * 1024))
        return (
            shared_functions()
            + exports(secret)
            + script(
                SCRIPTS / "start_container.sh",
                options,
                engine=" ".join(self.command_passing(secret)),
                name=self.container(spec.deployment),
                image=_HOST_IMAGE_TAG if spec.image == HOST_IMAGE else spec.image,
                prepared=spec.prepared,
                is_host_image=spec.image == HOST_IMAGE,
                spec=digest(options, secret),
                memlock=memlock,
                fallback_memlock=fallback,
            )
        )

    def start(self, host: Host, spec: ContainerSpec, show: Callable[[bytes], None]) -> Started | None:
        result = host.run(self.start_script(spec), timeout=TRANSFER_TIMEOUT)
        if result.status == _IMAGE_MISSING:
            return None
        return Started(*_checked(result, f"start a container from {spec.image}").splitlines()[-1].split())

    def has_image(self, host: Host, image: str) -> bool:
        return host.run(join([*self.command, "image", "inspect", image])).status == 0

    def pull(self, host: Host, image: str, show: Callable[[bytes], None], stop: threading.Event | None = None) -> None:
        _checked(self._try_pull(host, image, show, stop), f"start a container from {image}")

    def _try_pull(self, host: Host, image: str, show: Callable[[bytes], None], stop: threading.Event | None) -> Result:
        """Pull, and try again while the registry says that it is overloaded."""
        text = f"{shared_functions()}use_login_proxies\n{self.pull_script(image)} 2>&1"
        for pause in (*_PULL_PAUSES, None):
            result = host.run_showing(text, show, stop=stop)
            if not (result.status and pause and _OVERLOADED.search(result.stdout)):
                break
            interrupted.wait(random.uniform(pause / 2, pause))
        return result

    def proxies_apart(self, host: Host) -> tuple[list[str], dict[str, str]]:
        """Return the options that keep the host's proxies out of a container, and the variables that it then lacks."""
        return [], {}

    def commit_script(self, deployment: str, image: str, made_from: str) -> str:
        """Return the script that makes an image of a container. The image goes by the id of the one that it is from."""
        label = f"--change=LABEL clusterkit.made-from={made_from}"
        return join([*self.command, "commit", label, self.container(deployment), image])

    def save_script(self, image: str) -> str:
        return join([*self.command, "save", image])

    def load_script(self, image: str) -> str:
        """Return the script that reads an image on stdin, and gives it this name."""
        return script(SCRIPTS / "load_image.sh", engine=" ".join(self.command), image=image)

    def lend_providers(self, container: Host) -> None:
        if self.facts["providers"].lines:
            lend = script(SCRIPTS / "lend_providers.sh", lent=f"{INSIDE}/rdma")
            container.run(lend).checked("lend the image the host's RDMA provider")

    def end_with_us(self, container: Host) -> None:
        # $$ is the held shell, which ends with its lease. The pause lets an orderly teardown come first.
        container.hold('setsid sh -c "while kill -0 $$; do sleep 1; done; sleep 5; kill 1" >/dev/null 2>&1 &')

    def other_ids(self, host: Host, image_id: str) -> set[str]:
        listed = host.run(join([*self.command, "image", "inspect", "-f", "{{.RepoDigests}}", image_id]))
        return set(re.findall(r"sha256:(\w+)", listed.stdout))

    def enter(self, deployment: str) -> list[str]:
        return self.with_gpu_variables([*self.command, "exec", "-i", self.container(deployment)])

    def list_script(self) -> str:
        fields = "{{.Names}}\t{{.Image}}\t{{.State}}"
        return join([*self.command, "ps", "-a", "--filter", f"label={OWNER_LABEL}={self.owner}", "--format", fields])

    def remove_script(self, deployment: str) -> str:
        return join([*self.command, "rm", "-f", self.container(deployment)])

    def _options(self, spec: ContainerSpec) -> list[str]:
        options = ["--init", "--network=host", "--ipc=host", "--uts=host", "--user=0:0", "--stop-signal=KILL"]
        # To lock memory for RDMA, to set NUMA policy, and to read a hung rank's stack.
        options += ["--cap-add=IPC_LOCK", "--cap-add=SYS_NICE", "--cap-add=SYS_PTRACE"]
        options += ["--label", f"{OWNER_LABEL}={self.owner}", "-e", f"CLUSTERKIT_SETTINGS={spec.stamp}"]
        options += self._gpu_options(spec) + self.own_options()
        devices = [device for device in ("/dev/infiniband",) if self.has(device)] + spec.settings.devices
        providers = {path.rpartition("/")[2]: path for path in reversed(self.facts["providers"].lines)}
        mounts = [f"clusterkit-{self.owner}:{INSIDE}/store", *self.mounts(spec)]
        mounts += [f"{path}:{INSIDE}/rdma/{name}:ro" for name, path in sorted(providers.items())]
        options += [f"--device={device}" for device in devices] + [f"--volume={mount}" for mount in mounts]
        if spec.ends_with_job:
            options.append("--rm")
        if spec.settings.privileged:
            options.append("--privileged")
        plain, secret = split_secrets(spec.settings.options)
        return options + plain + [f"--env={name}" for name in secret]

    def _gpu_options(self, spec: ContainerSpec) -> list[str]:
        options = []
        if self.has("/dev/kfd") and spec.gpus != "no":
            options += ["--device=/dev/kfd", "--device=/dev/dri"]
        wanted = spec.gpus == "required" or (spec.gpus == "if possible" and self.can_pass_nvidia_gpus())
        if self.has("/dev/nvidiactl") and wanted:
            # GDRCopy, and the channels of NVLink between hosts.
            more = [
                path for path in self.facts["devices"].lines if path.startswith(("/dev/gdrdrv", "/dev/nvidia-caps"))
            ]
            options += self.nvidia_options() + [f"--device={path}" for path in more]
        return options


def _checked(result: Result, doing: str) -> str:
    try:
        return result.checked(doing)
    except HostError as error:
        advice = [text for sign, text in _ADVICE.items() if sign in result.stdout + result.stderr]
        raise HostError("\n    ".join([str(error), *advice])) from None
