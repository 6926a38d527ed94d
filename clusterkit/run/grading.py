"""Hold a correct case against its `expect`, the transport that it should use, and its hardware's ceiling."""

from collections.abc import Iterator

from msgspec.structs import replace

from clusterkit.facts import gpus, network, rdma
from clusterkit.plans.model import Expect
from clusterkit.results import expect, judge
from clusterkit.results.ceiling import Hardware, beyond_hardware, dips, for_measured_group, grade
from clusterkit.results.judge import Finding
from clusterkit.results.record import CaseResult
from clusterkit.run.evidence import Evidence
from clusterkit.run.preflight import effective_env
from clusterkit.workloads import workload_of


def grade_passed(result: CaseResult, evidence: Evidence) -> None:
    case, output = evidence.case, evidence.output
    wanted = case.expect or Expect()
    missed = [*_transport(evidence, result), *expect.missed_metrics(case, result.metrics)]
    hardware = _hardware(evidence, result) if workload_of(case).is_benchmark else None
    if hardware:
        result.ceiling, result.dips = grade(hardware, case.program, case.env, output.rows), dips(output.rows)
    too_slow = list(expect.missed_speed(wanted, result.metrics, output.rows))
    if wanted.min_of_ceiling and (finding := expect.missed_ceiling(wanted.min_of_ceiling, result.ceiling)):
        if case.allow_skip and finding.cause == "missed-expectation":
            result.untested.append(
                f"its share of the ceiling: {result.ceiling.arithmetic if result.ceiling else 'unknown'}"
            )
            wanted = replace(wanted, min_of_ceiling=None)
        else:
            too_slow.append(finding)
    result.fast_enough = not too_slow if expect.judges_speed(wanted) else None
    missed += too_slow
    if hardware and (impossible := _beyond_hardware(evidence, hardware)):
        missed.insert(0, impossible)
        result.correct = result.fast_enough = None
    missed += expect.missed_counters(wanted, evidence.counters, result.hosts)
    missed += expect.missed_patterns(wanted, evidence.observed.matches)
    if missed:
        result.fail(missed[0])
        result.evidence += [finding.summary for finding in missed[1:]]
    if result.validated is False:
        result.notes.append("validation was off")
    if output.size_limit:
        result.notes.append(f"the GPUs' memory limited sizes to {output.size_limit} bytes")
    warnings = [line for line in judge.unknown_error_lines(output) if "NCCL WARN" in line]
    result.notes += [f"it warned: {line}" for line in warnings[:2]]


def _beyond_hardware(evidence: Evidence, hardware: Hardware) -> Finding | None:
    # The CPU benchmark's MPI may use RDMA, which is not the NIC that was counted.
    uncounted_nics = hardware.gpu is None and rdma.ports(evidence.hosts[0].facts)
    return beyond_hardware(replace(hardware, nics=None) if uncounted_nics else hardware, evidence.output.rows)


def _transport(evidence: Evidence, result: CaseResult) -> Iterator[Finding]:
    case = evidence.case
    if case.nodes < 2 or not (
        workload_of(case).is_benchmark or evidence.output.networks or (case.expect and case.expect.transport)
    ):
        return
    measured = evidence.output.measured_ranks
    if measured != evidence.output.ranks and len({rank.host for rank in measured}) == 1:
        return  # each group stays inside a host
    on_cpu = result.device == "cpu"  # whose traffic is MPI's, so it says nothing of NCCL's
    result.transport = (
        "tcp"
        if on_cpu
        else expect.transport(evidence.output, evidence.observed.counters, within_nvlink=_in_one_rack(evidence))
    )
    have_rdma = not on_cpu and all(rdma.fabric(host.facts) for host in evidence.hosts)
    yield from expect.missed_transport(case, evidence.output, result.transport, hosts_have_rdma=have_rdma)
    if result.transport == "unverified":
        result.notes.append("transport unverified")
    elif (slow := judge.slow_path(evidence.output)) and slow.cause == "gdr-disabled":
        result.notes.append(slow.summary)


def _in_one_rack(evidence: Evidence) -> bool:
    """Tell whether NVLink joins all of the case's hosts, and NCCL may use it."""
    hosts = evidence.hosts
    domains = {gpus.link_domain(host.facts) for host in hosts}
    allowed = effective_env(evidence.case, hosts[0].facts).get("NCCL_MNNVL_ENABLE") != "0"
    return "via P2P/MNNVL" in evidence.output.routes or (allowed and len(domains) == 1 and None not in domains)


def _hardware(evidence: Evidence, result: CaseResult) -> Hardware:
    case, head = evidence.case, evidence.hosts[0]
    on_gpu = result.device == "gpu"
    # The benchmark's name for a new GPU can be empty, or as vague as "NVIDIA Graphics Device".
    seen = [f"{gpu.model} {gpu.target}" for gpu in gpus.gpus(head.facts)[:1]]
    hardware = Hardware(
        nodes=case.nodes,
        ranks_per_node=case.ranks // case.nodes * workload_of(case).gpus_per_rank,
        gpu=" ".join([evidence.output.ranks[0].device, *seen]) if on_gpu else None,
        nvlinks=max(gpus.links_per_gpu(head.facts), default=None),
        nvlink_between_hosts=result.transport == "nvlink",
    )
    hcas = effective_env(case, head.facts).get("NCCL_IB_HCA", "")
    if on_gpu and result.transport != "tcp":
        # The best host sets the ceiling, so that one with a dead NIC does not lower the bar.
        if ports := max((rdma.fabric(host.facts, hcas) for host in evidence.hosts), key=len):
            hardware.nics, hardware.nic_gbps = len(ports), ports[0].gigabits
    elif case.nodes > 1:
        used = (a for a in network.addresses(head.facts) if str(a.ip.ip) == head.address)
        hardware.nics, hardware.nic_gbps = 1, next((network.gigabits(head.facts, a.interface) for a in used), None)
    return for_measured_group(hardware, evidence.output)
