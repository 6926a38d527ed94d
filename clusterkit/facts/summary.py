"""A node in a few words: what a record keeps, and what should not differ between nodes."""

from collections import Counter
from collections.abc import Iterable

from clusterkit.facts import gpus, mpi, network, rdma
from clusterkit.facts.probe import Facts


def summarise(facts: Facts) -> dict[str, str]:
    about = facts["system"].pairs
    found_mpi = mpi.found_in(facts)
    active = [port for port in rdma.ports(facts) if port.active]
    usable = [address.interface for address in network.addresses(facts) if address.preferred]
    summary = {
        "os": about.get("os", "").strip(),
        "kernel": about.get("kernel", ""),
        "arch": about.get("arch", ""),
        "cpus": about.get("cpus", ""),
        "gpus": _counted(gpu.model for gpu in gpus.gpus(facts)),
        "driver": gpus.driver(facts),
        "mpi": found_mpi.version if found_mpi else "",
        "image": about.get("image", "")[:12],
        "nics": _counted(f"{port.gigabits:g} Gb/s {port.layer}" for port in active),
        "nic firmware": ", ".join(sorted({port.firmware for port in active})),
        "mtu": ", ".join(network.link(facts, name, "mtu") for name in usable),
        "link rate": ", ".join(f"{rate:g} Gb/s" for name in usable if (rate := network.gigabits(facts, name))),
    }
    return {name: value for name, value in summary.items() if value}


def serial_numbers(facts: Facts) -> dict[str, str]:
    """Needs doctor's probes."""
    files, vendor = facts["serials"].files, gpus.vendor_on(facts)
    found = {
        "host": files.get("/sys/class/dmi/id/product_serial", ""),
        "GPUs": " ".join(vendor.serial_numbers(facts) if vendor else []),
        "NICs": " ".join(f"{path.split('/')[4]}={guid}" for path, guid in files.items() if path.endswith("node_guid")),
    }
    return {part: numbers for part, numbers in found.items() if numbers}


def _counted(items: Iterable[str]) -> str:
    return ", ".join(f"{count} x {item}" for item, count in sorted(Counter(items).items()))
