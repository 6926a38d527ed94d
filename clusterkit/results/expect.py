"""A case's `expect`, and the transport that it used."""

import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from clusterkit.hosts.names import fold
from clusterkit.plans.model import Case, Expect
from clusterkit.plans.sweep import parse_size
from clusterkit.results.ceiling import Ceiling
from clusterkit.results.counters import Counters
from clusterkit.results.judge import Finding, slow_path, used_tcp
from clusterkit.results.log import Output
from clusterkit.results.metrics import Metric
from clusterkit.results.table import Row
from clusterkit.secrets import mask

_SENT = ("port_xmit_data", "tx_rdma_ucast_bytes", "tx_bytes", "rdma_write_bytes")


def judges_speed(expect: Expect) -> bool:
    return any(
        (expect.min_busbw, expect.min_busbw_at, expect.max_latency_us, expect.min, expect.max, expect.min_of_ceiling)
    )


def missed_speed(expect: Expect, metrics: Sequence[Metric], rows: Sequence[Row]) -> Iterator[Finding]:
    floors = expect.min | ({"busbw": expect.min_busbw} if expect.min_busbw else {})
    ceilings = expect.max | ({"latency": expect.max_latency_us} if expect.max_latency_us else {})
    names = dict.fromkeys(metric.name for metric in metrics)
    for limits, meets, side in ((floors, operator.ge, "under"), (ceilings, operator.le, "over")):
        for name, limit in limits.items():
            if name not in names:
                known = ", ".join(names) or "nothing"
                yield Finding("missed-expectation", f"the plan expects a {name}, and the case measured {known}")
            for metric in metrics:
                if metric.name == name and not meets(metric.value, limit):
                    yield Finding("low-bandwidth", f"{metric} is {side} the expected {limit:g}")
    for size, floor in expect.min_busbw_at.items():
        wanted = parse_size(size) or 0
        # Sizes that are split over ranks come out a little under the request.
        near = [row.busbw for row in rows if 0.9 * wanted <= row.size <= wanted]
        if not near:
            yield Finding("missed-expectation", f"the plan expects a speed at {size}, and no row has that size")
        elif max(near) < floor:
            yield Finding("low-bandwidth", f"{max(near):g} GB/s at {size} is under the expected {floor:g}")


def missed_metrics(case: Case, metrics: Sequence[Metric]) -> Iterator[Finding]:
    for name in case.metrics.keys() - {metric.name for metric in metrics}:
        pattern = case.metrics[name].pattern
        yield Finding("incomplete-results", f"metric {name}: {pattern!r} matches no line, or what is not a number")


def missed_ceiling(share: float, ceiling: Ceiling | None) -> Finding | None:
    if not (ceiling and ceiling.share is not None):
        why = f": {ceiling.arithmetic}" if ceiling else ""
        return Finding("missed-expectation", f"the plan expects a share of the ceiling, which is not known{why}")
    if ceiling.share < share:
        summary = f"it reached {ceiling.share:.0%} of the hardware's ceiling, under the expected {share:.0%}"
        return Finding("low-bandwidth", summary, evidence=[ceiling.arithmetic])
    return None


def missed_counters(expect: Expect, counters: Counters, hosts: Iterable[str]) -> Iterator[Finding]:
    for name, wanted in expect.counters.items():
        rises = {host: counters.get(host, {}).get(name) for host in hosts}
        absent = [host for host, rise in rises.items() if rise is None]
        wrong = [host for host, rise in rises.items() if rise is not None and (rise > 0) != (wanted == "rises")]
        for culprits, what in ((absent, "cannot be read"), (wrong, "did not rise" if wanted == "rises" else "rose")):
            if culprits:
                lone = culprits[0] if len(culprits) == 1 else None
                yield Finding("missed-expectation", f"counter {name} {what} on {fold(culprits)}", lone)


def note_matches(expect: Expect | None, text: bytes, matches: dict[str, str]) -> None:
    """Keep the first line that matches each of the plan's patterns. This sees output before secrets are masked."""
    for pattern in (expect.pattern, expect.forbid) if expect else ():
        if pattern and pattern not in matches:
            lines = text.decode(errors="replace").splitlines()
            if (line := next(filter(re.compile(pattern).search, lines), None)) is not None:
                matches[pattern] = line.strip()


def missed_patterns(expect: Expect, matches: Mapping[str, str]) -> Iterator[Finding]:
    if expect.pattern and expect.pattern not in matches:
        yield Finding("missed-expectation", f"no line matches {expect.pattern!r}")
    if expect.forbid and expect.forbid in matches:
        line = mask(matches[expect.forbid])[:500]
        yield Finding("missed-expectation", f"a line matches the forbidden {expect.forbid!r}", evidence=[line])


def transport(output: Output, counters: Counters, *, within_nvlink: bool = False) -> str:
    """rdma, tcp, nvlink or unverified. At NCCL_DEBUG=WARN the log is silent, and the ports' counters speak."""
    by_counters = _transport_by_counters(counters)
    # With NVLink between the hosts, NCCL still names a network, which it does not use.
    if within_nvlink and by_counters != "rdma" and not output.routes & {"via NET/Socket", "via NET/IB"}:
        return "nvlink"
    if used_tcp(output):
        return "tcp"
    return "rdma" if output.networks else by_counters


def _transport_by_counters(counters: Counters) -> str:
    sent = [[rises[name] for name in _SENT if name in rises] for rises in counters.values()]
    if not sent or not all(sent):
        return "unverified"
    # An idle InfiniBand port still answers its subnet manager.
    return "rdma" if all(max(amounts) > 4096 for amounts in sent) else "tcp"


def asks_for_tcp(case: Case) -> bool:
    by_env = case.env.get("NCCL_NET", "").lower() == "socket" or case.env.get("NCCL_IB_DISABLE", "0") != "0"
    return by_env or bool(case.expect and case.expect.transport == "tcp")


def missed_transport(case: Case, output: Output, used: str, *, hosts_have_rdma: bool) -> Iterator[Finding]:
    wanted = case.expect.transport if case.expect else None
    if used == "tcp" and (wanted == "rdma" or (hosts_have_rdma and not asks_for_tcp(case))):
        shown = slow_path(output) if used_tcp(output) else None
        yield shown or Finding("socket-fallback", evidence=["the RDMA ports sent nothing"])
    elif wanted and used != wanted:
        yield Finding("missed-expectation", f"the plan expects {wanted}, and the transport is {used}")
