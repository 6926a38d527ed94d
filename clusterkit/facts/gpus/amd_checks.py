"""What is wrong with a node's AMD GPUs. Pure."""

import re
from collections.abc import Iterator

from clusterkit.facts.check import Check, judged, narrow_links, not_read, unread
from clusterkit.facts.probe import Facts, probes_in

_DMABUF_OPTIONS = ("CONFIG_DMABUF_MOVE_NOTIFY=y", "CONFIG_PCI_P2PDMA=y")
_DMABUF_SYMBOLS = ("dma_buf_move_notify", "pci_p2pdma")

PROBES = probes_in(__file__, "amd_checks.sh")


def check(facts: Facts, count: int) -> Iterator[Check]:
    # A partitioned card shows as several GPUs.
    cards = sum(path.endswith("vbios_version") for path in facts["amd_cards"].files) or count
    settings = facts["settings"].files
    if "/proc/cmdline" in settings:
        problem = "iommu=pt" not in settings["/proc/cmdline"] and "the kernel was booted without iommu=pt"
        yield judged("IOMMU", problem, "Add iommu=pt to the kernel's command line.", "warning")
    else:
        yield not_read("IOMMU", "/proc/cmdline cannot be read")
    # A kernel without the file has no balancing.
    problem = settings.get("/proc/sys/kernel/numa_balancing", "0") != "0" and "it is on"
    yield judged("NUMA balancing", problem, "sysctl kernel.numa_balancing=0", "warning")
    if count > 1 or "XGMI" in facts["xgmi"].text:
        yield from _xgmi(facts, cards)
    if (narrow := narrow_links(facts["amd_cards"].files, "width")) is None:
        yield not_read("GPU PCIe link", "sysfs does not show it")
    else:
        yield judged("GPU PCIe link", narrow, "Reseat the GPU or its riser.")
    counts = _uncorrected(facts, "umc")
    yield _counted("ECC errors", _nonzero(counts), len(counts), cards, "Drain the host.")


def counters(facts: Facts) -> dict[str, float]:
    return {
        f"{card} uncorrected {part} errors": count
        for part, block in (("ECC", "umc"), ("XGMI", "xgmi_wafl"))
        for card, count in _uncorrected(facts, block).items()
    }


def _xgmi(facts: Facts, cards: int) -> Iterator[Check]:
    text = facts["xgmi"].text
    errors = re.findall(r"GPU\[\d+\].*(?:[Ss]ingle|[Mm]ultiple) errors? detected.*", text)
    # From MI300 on, rocm-smi cannot read its file and still exits 0. The driver counts the faults as RAS errors.
    counts = _uncorrected(facts, "xgmi_wafl")
    read = max(len(re.findall(r"GPU\[\d+\].*No errors detected", text)), len(counts))
    yield _counted("XGMI errors", errors + _nonzero(counts), read, cards, "Drain the host; the board needs service.")
    if links := set(" ".join(re.findall(r"(?m)^GPU\d+ +(.*)", text)).split()) & {"XGMI", "PCIE"}:
        problem = len(links) > 1 and "some pairs of GPUs are joined by PCIe"
        yield judged("XGMI links", problem, "See rocm-smi --showtopotype.", "warning")
    else:
        yield not_read("XGMI links", "rocm-smi shows none") if facts["xgmi"].ok else unread("XGMI links", facts, "xgmi")


def _uncorrected(facts: Facts, block: str) -> dict[str, int]:
    """Return each card's count for a RAS block. Older drivers have BLOCK_err_count, and newer ones aca_BLOCK."""
    counts: dict[str, int] = {}
    pattern = rf"(card\d+)/device/ras/(?:aca_{block}|{block}_err_count):ue: (\d+)"
    for card, count in re.findall(pattern, facts["amd_cards"].text):
        counts[card] = max(counts.get(card, 0), int(count))
    return counts


def _nonzero(counts: dict[str, int]) -> list[str]:
    return [f"{card}: {count} uncorrected errors" for card, count in counts.items() if count]


def _counted(name: str, errors: list[str], read: int, cards: int, fix: str) -> Check:
    """Say ok only if every GPU's count was read."""
    if errors or read >= cards:
        return judged(name, errors, fix)
    return not_read(name, f"the counts of {read} of {cards} GPUs can be read")


def check_gpudirect(facts: Facts) -> Check:
    options, symbols = set(facts["kernel_options"].lines), set(facts["kernel_symbols"].lines)
    has_peer_memory = facts["amd_peer_memory"].files or "ib_register_peer_memory_client" in symbols
    has_dmabuf = options.issuperset(_DMABUF_OPTIONS) if options else symbols.issuperset(_DMABUF_SYMBOLS)
    if not (has_peer_memory or options or symbols):
        return not_read("GPUDirect RDMA", "neither the kernel's configuration nor its symbols can be read")
    problem = not (has_peer_memory or has_dmabuf) and "there is no peer-memory client, and no DMA-BUF between devices"
    fix = f"Install the NIC vendor's peer-memory module, or a kernel with {' and '.join(_DMABUF_OPTIONS)}."
    return judged("GPUDirect RDMA", problem, fix, "warning")
