"""Apptainer. It keeps nothing running: a deployment is a read-only image, and a script that enters it."""

from collections.abc import Callable

from clusterkit.deploy.engines.base import (
    INSIDE,
    SCRIPTS,
    ContainerSpec,
    Engine,
    Started,
    home_store,
    shared_functions,
    split_secrets,
)
from clusterkit.deploy.naming import digest
from clusterkit.plans.model import HOST_IMAGE
from clusterkit.remote.host import Host
from clusterkit.remote.quoting import exports, join, quote
from clusterkit.scripts import script


def location_of(image: str) -> str:
    """Return the image as Apptainer names it: a path or a URI."""
    return image if image.startswith("/") or "://" in image else f"docker://{image}"


class Apptainer(Engine):
    keeps_running = False

    def describe_start(self, spec: ContainerSpec) -> str:
        source, path = self._source_and_path(spec.image)
        fetch = f"{join(['apptainer', 'pull', path, source])}\n" if "://" in source else ""
        return f"{fetch}{join([*self._exec_words(spec), path])} COMMAND"

    def start_script(self, spec: ContainerSpec) -> str:
        source, path = self._source_and_path(spec.image)
        secret = split_secrets(spec.settings.options)[1]
        return shared_functions() + script(
            SCRIPTS / "prepare_apptainer.sh",
            source=source,
            path=path,
            quoted_path=quote(path),
            pull_token=spec.pull_token if spec.image != HOST_IMAGE else "",
            ids=f"{home_store(self.facts)}/images",
            launcher=self._launcher(spec.deployment),
            variables=exports({f"APPTAINERENV_{name}": value for name, value in secret.items()}),
            enter=join(self._exec_words(spec)),
        )

    def start(self, host: Host, spec: ContainerSpec, show: Callable[[bytes], None]) -> Started:
        result = host.run_showing(self.start_script(spec), show)
        return Started(*result.checked(f"start a container from {spec.image}").splitlines()[-1].split())

    def enter(self, deployment: str) -> list[str]:
        return self.with_gpu_variables(["sh", self._launcher(deployment)])

    def list_script(self) -> str:
        return script(SCRIPTS / "list_apptainer.sh", prefix=self._launcher(""))

    def remove_script(self, deployment: str) -> str:
        return f"rm -f {quote(self._launcher(deployment))}"

    def _source_and_path(self, image: str) -> tuple[str, str]:
        if image.startswith("/"):
            return "", image
        source = image if image == HOST_IMAGE else location_of(image)
        return source, f"{home_store(self.facts)}/images/{digest(image)}"

    def _exec_words(self, spec: ContainerSpec) -> list[str]:
        # Without --cleanenv, the host's OPAL_PREFIX and the like would break the image's MPI.
        words = ["apptainer", "--silent", "exec", "--cleanenv", f"--bind={home_store(self.facts)}:{INSIDE}/store"]
        if self.is_root:
            words.append("--no-privs")
        if self.has("/dev/nvidiactl") and spec.gpus != "no":
            words.append("--nv")
        words += [f"--bind={mount}" for mount in self.mounts(spec)]
        words += [f"--env=CLUSTERKIT_SETTINGS={spec.stamp}", f"--env=CLUSTERKIT_IMAGE_NAME={spec.image}"]
        return words + split_secrets(spec.settings.options)[0]

    def _launcher(self, deployment: str) -> str:
        hostname = self.facts["system"].pairs.get("hostname", "")
        return f"{home_store(self.facts)}/apptainer/{hostname}/{self.container(deployment)}"
