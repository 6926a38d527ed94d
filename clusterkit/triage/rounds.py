"""The search, with real collectives."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from clusterkit import console
from clusterkit.console import counted
from clusterkit.deploy.node import Node
from clusterkit.errors import ClusterError, is_down
from clusterkit.facts import gpus, network, rdma
from clusterkit.hosts.names import fold
from clusterkit.plans.model import Case, Plan, default_kind
from clusterkit.remote.fanout import together
from clusterkit.results import record
from clusterkit.results.ceiling import NIC_EFFICIENCY, Hardware, ceiling
from clusterkit.results.judge import Finding
from clusterkit.results.record import UNTESTED_LINKS, CaseResult, Run, TriageRecord
from clusterkit.run.executor import CaseExecutor
from clusterkit.run.host_lists import write_host_lists
from clusterkit.run.scheduling import size_on
from clusterkit.run.search import Group, Search, slow_rails
from clusterkit.secrets import mask
from clusterkit.workloads import workload_of
from clusterkit.workloads.rehearsal import without_handshakes

_SUITE = "triage"
_MOST_HOSTS_IN_A_MESH = 256
_CPU_FILLS_UP_TO_GBPS = 1  # above this, one TCP stream is no measure of the line


def triage_plan(plan: Plan | None, image: str | None) -> Plan:
    """Make triage's plan. A plan lends its image, builds and settings. Its cases stay: its builds depend on them."""
    cases = plan.cases if plan else []
    blank = Case(suite="", name="", binary="", image=cases[0].image if cases else image)
    model = next((case for case in cases if workload_of(case).is_benchmark), blank)
    folder, slash, _ = model.binary.rpartition("/")
    binary = f"{folder}{slash}all_reduce_perf"
    test = replace(model, suite=_SUITE, name="all_reduce", binary=binary, kind=default_kind(binary), all_nodes=True)
    test = replace(test, expect=None, metrics={}, duration=0)
    return replace(plan, cases=[test, *cases]) if plan else Plan(name=_SUITE, cases=[test])


class Triage:
    def __init__(
        self, executor: CaseExecutor, run: Run, folder: Path, timeout: int | None, line_gbps: float | None
    ) -> None:
        self._executor, self._run, self._folder = executor, run, folder
        template = executor.readiness.at_site(executor.plan.cases[0])
        self._nodes = {node.name: node for node in executor.readiness.nodes(template.image)}
        self._on_cpu = executor.plan.on_cpu
        self._gbps = line_gbps
        self._template = template
        self._case, self._line_busbw = self._cpu_test() if self._on_cpu else self._gpu_test()
        self._case.timeout = timeout or (15 + len(self._nodes) // 8 if self._on_cpu else 120)

    def run(self, *, all_pairs: bool) -> None:
        search = Search(list(self._nodes), self._measure, self._line_busbw)
        found = self._run.triage = search.record
        try:
            if len(self._nodes) > 1:
                search.run(all_pairs=all_pairs)
                self._name_rails(found)
            else:
                found.fleet_problem = "fewer than two hosts can be tested"
        except BaseException:
            found.fleet_problem = "the search did not finish"
            raise
        finally:
            self._account_for_all(found)
            self._run.finished = record.now()
            record.save(self._run, self._folder)
        self._write_lists(found, search)

    def _cpu_test(self) -> tuple[Case, float | None]:
        rates = []
        if len(self._nodes) > 1:
            addresses = self._executor.readiness.network(self._template).addresses
            rates = [network.gigabits(node.facts, addresses[name].interface) for name, node in self._nodes.items()]
        found = max(filter(None, rates), default=None)
        gbps = self._gbps or (found if found and found <= _CPU_FILLS_UP_TO_GBPS else None)
        size = str(min(max(int((gbps or 1) * 1e9 / 8 * 0.06), 1 << 18), 1 << 24))
        env = self._template.env | without_handshakes(size)
        if len(self._nodes) <= _MOST_HOSTS_IN_A_MESH:  # this shows a cut link that the ring does not use
            env["OMPI_MCA_mpi_preconnect_all"] = "1"
        args = ["-b", size, "-e", size, "-w", "1", "-n", "4"]
        return self._like_template(args, env, per_gpu=False), gbps and gbps / 8 * NIC_EFFICIENCY

    def _gpu_test(self) -> tuple[Case, float | None]:
        # On two nodes a tree would report more than the NICs carry.
        # And in a GB200 rack, the data would go by NVLink and not touch them.
        env = {"NCCL_MNNVL_ENABLE": "0"} | self._template.env | {"NCCL_ALGO": "Ring"}
        env = {name: value for name, value in env.items() if not name.startswith("NCCL_TESTS_SPLIT")}
        ports = max((self._rails(node) for node in self._nodes.values()), key=len, default=[])
        most = max((gpus.gpus(node.facts) for node in self._nodes.values()), key=len, default=[])
        hardware = Hardware(
            nodes=2,
            ranks_per_node=len(most) or 1,
            gpu=f"{most[0].model} {most[0].target}" if most else None,
            nics=len(ports) or 1,
            nic_gbps=self._gbps or (ports[0].gigabits if ports else None),
        )
        case = self._like_template(["-b", "1G", "-e", "1G", "-w", "5", "-n", "20"], env, per_gpu=True)
        return case, ceiling(hardware, case.program, env).busbw

    def _like_template(self, args: list[str], env: dict[str, str], *, per_gpu: bool) -> Case:
        return replace(self._template, args=args, env=env, nodes=1, ranks=1, rank_per_gpu=per_gpu)

    def _rails(self, node: Node) -> list[rdma.Port]:
        return rdma.fabric(node.facts, self._template.env.get("NCCL_IB_HCA", ""))

    def _measure(self, number: int, groups: Sequence[Group]) -> list[float | None]:
        console.say(f"round {number}: {counted(len(groups), 'group')}")
        with console.progress(f"round {number}"):
            calls = together(partial(self._test, f"round {number}", group, self._case) for group in groups)
        results = [call.result() for call in calls]
        self._run.cases += results
        record.save(self._run, self._folder)
        if self._executor.ended:  # these results say nothing of the hosts
            raise ClusterError(self._executor.ended)
        return list(map(_score, results))

    def _test(self, suite: str, group: Group, case: Case) -> CaseResult:
        name = ",".join(group) if len(group) < 4 else fold(group)
        if gone := [host for host in group if host in self._executor.cluster.dropped]:
            return CaseResult(suite=suite, name=name, hosts=list(group), summary=f"{fold(gone)} is gone")
        # As many ranks as on the fullest host of all, so that groups compare.
        each = size_on(replace(case, all_nodes=False), list(self._nodes.values())).ranks
        sized = replace(case, suite=suite, name=name, nodes=len(group), ranks=each * len(group))
        sized.all_nodes = sized.rank_per_gpu = False
        folder = self._folder / "logs" / suite.replace(" ", "-") / f"{group[0]}+{len(group) - 1}"
        return self._executor.execute(sized, [self._nodes[host] for host in group], folder, self._folder)

    def _name_rails(self, found: TriageRecord) -> None:
        """Test each bad host and link on one NIC at a time."""
        blamed = {*found.bad_hosts, *found.suspects, *(host for link in found.bad_links for host in link)}
        partners = [host for host in self._nodes if host not in blamed]
        alive = [host for host in found.bad_hosts if host not in self._executor.cluster.dropped]
        pairs: dict[str, Group] = {host: (host, partner) for host, partner in zip(alive, partners, strict=False)}
        pairs |= {"-".join(link): link for link in found.bad_links}
        rails = list(dict.fromkeys(port.device for node in self._nodes.values() for port in self._rails(node)))
        if self._on_cpu or len(rails) < 2:
            return
        for name, pair in pairs.items():
            scores = {}
            for rail in rails:
                case = replace(self._case, env=self._case.env | {"NCCL_IB_HCA": f"={rail}"})
                self._run.cases.append(self._test(f"rail {rail}", pair, case))
                scores[rail] = _score(self._run.cases[-1])
            if slow := slow_rails(scores):
                found.bad_rails[name] = slow

    def _account_for_all(self, found: TriageRecord) -> None:
        """Place each dropped host.

        One that cannot be reached is bad. One that is busy, or lacks what the test needs, is untested.
        """
        for name, error in self._executor.cluster.dropped.items():
            found.reasons[name] = mask(str(error))
            listed = found.bad_hosts if is_down(error) else found.untested_hosts
            listed += [name] if name not in listed else []
        order = [host.name for host in self._executor.cluster.hosts]
        found.bad_hosts.sort(key=order.index)
        results = {(case.suite, tuple(case.hosts)): case for case in self._run.cases}
        for group in found.groups:
            result = results[f"round {group.round}", tuple(group.hosts)]
            if result.status == "pass":
                result.fast_enough = group.good
                if not group.good:
                    result.fail(Finding("low-bandwidth", "slower than the rest, or than the line allows"))
            group.note = f"{result.cause}: {result.summary}" if result.cause else result.summary

    def _write_lists(self, found: TriageRecord, search: Search) -> None:
        # Leaving out one end of a bad link is enough to avoid it.
        avoid = {*found.bad_hosts, *(second for _, second in found.bad_links)}
        unsure = {*found.suspects, *found.untested_hosts}
        write_host_lists(self._folder, self._executor.cluster.hosts, avoid, unsure)
        if len(self._nodes) <= _MOST_HOSTS_IN_A_MESH:
            peers = {host: search.untested_peers(host) for host in self._nodes if host not in found.bad_hosts}
            (self._folder / UNTESTED_LINKS).write_text("".join(f"{h}: {fold(p)}\n" for h, p in peers.items() if p))


def _score(result: CaseResult) -> float | None:
    """From the time, since a slow link's bandwidth is printed with too few digits."""
    if result.status != "pass":
        return None
    row = result.table[-1]
    return row.size / row.time_us / 1000 * 2 * (result.ranks - 1) / result.ranks
