"""Nodes that have nothing yet. The image is one of the test suite's, so `./dev test` must have run."""

from contextlib import contextmanager
from pathlib import Path

from benchmarks.common import (
    INVOKE,
    LAB,
    benchmark,
    figure,
    inside,
    lab_up,
    seconds,
    seconds_and_nodes_cpu,
    shell,
    versus,
    write_plan,
)
from benchmarks.jobs import ARGS, let_nodes_log_in, peer_script
from clusterkit.lab import network
from tests.support.registry import IMAGES, MIRROR, Registry

INSTALL = "apt-get update -qq && apt-get install -qq -y --no-install-recommends libopenmpi-dev openmpi-bin"


@contextmanager
def new_lab(count, image, rate):
    """Yields the nodes' names and the image's. The registry and the apt source are behind the controller's link."""
    addresses = lab_up(count)
    address = shell(f"{' '.join(LAB.enter('node01'))} getent hosts controller").split()[0]
    registry = Registry(address, Path("registry.log").absolute())
    try:
        shell(f"[ -e {image}.gz ] || gzip -n <{IMAGES}/{image}.tar >{image}.gz")
        name = f"docker.io/{registry.image(image, 'packed', gzipped=Path(f'{image}.gz'))}"
        for node in addresses:
            inside(node, f"echo '{MIRROR}' >/etc/containers/registries.conf.d/lab.conf")
        for command in network.shaper(LAB.uplink, rate):
            shell(f"tc {command}")
        yield list(addresses), name
    finally:
        registry.stop()


@benchmark
def fresh_nodes():
    """a CUDA image, MPI by apt, a build and one case on 16 nodes, with the registry behind one 200 Mb/s link"""
    with new_lab(16, "cuda", 200_000_000) as (_, image):
        case = {"binary": "all_reduce_perf", "args": ARGS}
        plan = write_plan([case], container=image, setup=[INSTALL], build={"cpu-tests": {}}, nodes="all")
        ours, nodes_cpu = seconds_and_nodes_cpu(f"{INVOKE} deploy build run {plan}")
    figure(f"the nodes' CPU alone, in a run of {ours:.0f} s", nodes_cpu, "s")
    with new_lab(16, "cuda", 200_000_000) as (names, image):
        let_nodes_log_in(["node01"])
        start = f"podman run $options --user 0 --entrypoint sleep {image} infinity\npodman exec peer sh -ec '{INSTALL}'"
        versus("the script, each node pulling", ours, seconds(peer_script(names, LAB.ssh_config, start, cases=1)), 4)


@benchmark
def fast_registry():
    """`deploy` of the same image to 4 nodes, with no limit on the link"""
    times = []
    for settings in ({}, {"relay": False}):
        with new_lab(4, "cuda", None) as (_, image):
            plan = write_plan([{"binary": "true"}], container={"image": image, **settings})
            times.append(seconds(f"{INVOKE} deploy {plan}"))
    versus("each node pulling", *times)
