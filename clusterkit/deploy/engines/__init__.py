"""Container engines, a file each, and which of them a host can use."""

from clusterkit.deploy.engines.apptainer import Apptainer, location_of
from clusterkit.deploy.engines.base import INSIDE, ContainerSpec, Engine, Started, home_store, split_secrets
from clusterkit.deploy.engines.docker import Docker
from clusterkit.deploy.engines.oci import OciEngine
from clusterkit.deploy.engines.podman import Podman
from clusterkit.errors import InputError
from clusterkit.facts.probe import Facts, probes_in

__all__ = [
    "ENGINES",
    "INSIDE",
    "PROBES",
    "ContainerSpec",
    "Engine",
    "OciEngine",
    "Started",
    "available",
    "choose",
    "home_store",
    "split_secrets",
]

ENGINES: dict[str, type[Engine]] = {"docker": Docker, "podman": Podman, "apptainer": Apptainer}
PROBES = probes_in(__file__, "probes.sh")


def available(facts: Facts) -> list[Engine]:
    """List the host's engines, best first."""
    commands = [tuple(line.split()) for line in facts["engines"].lines]
    return [ENGINES[command[-1]](command, facts) for command in commands]


def choose(facts: Facts, wanted: str | None) -> Engine:
    for engine in available(facts):
        if wanted in (None, engine.name):
            return engine
    raise InputError(
        f"no usable container engine ({wanted or 'Docker, podman or Apptainer'}); "
        "install one, or run on the bare hosts with --no-container"
    )


def batch_wrapper(image: str, gpu: str | None) -> list[str]:
    """Return the words that run a command in an image from a batch script, with no deployment."""
    return ["apptainer", "exec", *(["--nv"] if gpu == "nvidia" else []), location_of(image)]
