"""The GPUs that are really there. Each vendor is a file; this one asks them all."""

import re
from collections.abc import Iterable

from clusterkit.errors import InputError
from clusterkit.facts.gpus.amd import Amd
from clusterkit.facts.gpus.base import Gpu, GpuUse, Toolkit, Vendor
from clusterkit.facts.gpus.nvidia import Nvidia
from clusterkit.facts.probe import WEDGED, Facts

__all__ = ["Gpu", "GpuUse", "Toolkit", "Vendor"]

VENDORS: dict[str, Vendor] = {vendor.name: vendor for vendor in (Nvidia(), Amd())}
PROBES = {name: probe for vendor in VENDORS.values() for name, probe in vendor.probes.items()}
PROBES["visible"] = (
    'echo "CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"; echo "ROCR_VISIBLE_DEVICES=$ROCR_VISIBLE_DEVICES"'
)
LINK_PROBES = {name: probe for vendor in VENDORS.values() for name, probe in vendor.link_probes.items()}
USER_PROBES = {name: probe for vendor in VENDORS.values() for name, probe in vendor.user_probes.items()}
CHECK_PROBES = {name: probe for vendor in VENDORS.values() for name, probe in vendor.check_probes.items()}
COUNTER_PROBES = {name: probe for vendor in VENDORS.values() for name, probe in vendor.counter_probes.items()}
USE_PROBES = {name: probe for vendor in VENDORS.values() for name, probe in vendor.use_probes.items()}
STATE_PROBES = {name: probe for vendor in VENDORS.values() for name, probe in vendor.state_probes.items()}
_TAKEN_MIB = 2048


def vendor_on(facts: Facts) -> Vendor | None:
    return next((vendor for vendor in VENDORS.values() if vendor.gpus(facts)), None)


def gpus(facts: Facts) -> list[Gpu]:
    """List the GPUs that a rank may use."""
    return next(filter(None, (vendor.gpus(facts) for vendor in VENDORS.values())), [])


def driver(facts: Facts) -> str:
    return next(filter(None, (vendor.driver(facts) for vendor in VENDORS.values())), "")


def trouble(facts: Facts) -> str | None:
    """Say why a GPU tool that is installed gave no answer."""
    return next(filter(None, (vendor.trouble(facts) for vendor in VENDORS.values())), None)


def is_wedged(facts: Facts) -> bool:
    return any(facts[name].status == WEDGED for name in PROBES)


def links_per_gpu(facts: Facts) -> list[int]:
    vendor = vendor_on(facts)
    return vendor.links_per_gpu(facts) if vendor else []


def link_domain(facts: Facts) -> str | None:
    vendor = vendor_on(facts)
    return vendor.link_domain(facts) if vendor else None


def counters(facts: Facts) -> dict[str, float]:
    return {name: count for vendor in VENDORS.values() for name, count in vendor.counters(facts).items()}


def use(facts: Facts) -> list[GpuUse]:
    return [gpu for vendor in VENDORS.values() for gpu in vendor.use(facts)]


def users(facts: Facts) -> str | None:
    """Say who has work on the GPUs."""
    if named := [process for vendor in VENDORS.values() for process in vendor.processes(facts)]:
        return "process " + ", ".join(list(dict.fromkeys(named))[:4])
    most = max((used for vendor in VENDORS.values() for used in vendor.used_mebibytes(facts)), default=0)
    return f"{most} MiB of GPU memory is taken" if most >= _TAKEN_MIB else None


def vendor_of(target: str) -> Vendor:
    for vendor in VENDORS.values():
        if re.fullmatch(vendor.target_pattern, target):
            return vendor
    raise InputError(f"{target!r} is no GPU target; expected such as 80,90 or gfx950")


def parse_targets(text: str) -> list[str]:
    """Read --arch: `80,90`, `sm_90`, `9.0` or `gfx950`."""
    targets = [re.sub(r"^(sm|compute)_?|\.", "", word.lower()) for word in re.split(r"[,;\s]+", text.strip())]
    try:
        titles = sorted({vendor_of(target).title for target in targets})
    except InputError as error:
        raise InputError(f"--arch {text!r}: {error}") from None
    if len(titles) > 1:
        raise InputError(f"--arch {text!r} mixes {' and '.join(titles)} targets")
    return ordered_targets(targets)


def ordered_targets(targets: Iterable[str]) -> list[str]:
    return sorted(set(targets), key=lambda target: (len(target.rstrip("af")), target))
