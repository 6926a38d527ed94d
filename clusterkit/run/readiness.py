"""Whether the hosts are ready for a plan's cases: their MPI, their names for things, and the network between them."""

from collections.abc import Sequence
from functools import cached_property

from clusterkit.deploy.deployment import Deployment
from clusterkit.deploy.node import Node, mpi_settings
from clusterkit.errors import InputError
from clusterkit.facts.network import SharedNetwork
from clusterkit.facts.reach import silent_peers
from clusterkit.job import USUAL_PYTHON
from clusterkit.launchers import interfaces
from clusterkit.launchers.interfaces import EXCLUDE, INCLUDE
from clusterkit.plans import site
from clusterkit.plans.model import Case
from clusterkit.plans.site import SiteNames
from clusterkit.remote.fanout import fan_out
from clusterkit.results.judge import Finding
from clusterkit.run import preflight
from clusterkit.run.detection import detect
from clusterkit.run.topology import Topology
from clusterkit.workloads import workload_of


class Readiness:
    def __init__(self, deployment: Deployment, origin: preflight.Origin) -> None:
        self._deployment, self._plan, self._origin = deployment, deployment.plan, origin
        self._networks: dict[tuple[str | None, str | None, str], SharedNetwork] = {}
        self._silent: dict[str, dict[str, list[str]]] = {}  # by network, then by the host that knocked
        self._rails: dict[tuple[str | None, str | None], list[str]] = {}

    def nodes(self, image: str | None) -> list[Node]:
        return [self._deployment.node(host, image) for host in self._deployment.cluster.live]

    def require(self, cases: Sequence[Case]) -> None:
        """Refuse now what no case could survive."""
        for case in cases:
            workload_of(case).check()
            self.topology(case)
        for image in dict.fromkeys(case.image for case in cases):
            nodes = self._deployment.nodes(image, need_gpus=True)
            self._deployment.require_one_image(image)
            own = [self.at_site(case) for case in cases if case.image == image]
            spanning = self._spanning(own)
            by_mpi = [case for case in own if case.uses_mpi]
            if (across_hosts := bool(self._spanning(by_mpi))) or any(case.ranks > 1 for case in by_mpi):
                preflight.require_mpi(nodes, self._plan, across_hosts=across_hosts)
            for python in dict.fromkeys(case.python or USUAL_PYTHON for case in own if not case.uses_mpi):
                preflight.require_pytorch(nodes, python)
            for case in spanning:
                self.network(case)

    def at_site(self, case: Case) -> Case:
        """Return the case with this site's names in it."""
        if site.uses_any(case):
            return self._names.fill(case)
        return case

    def network(self, case: Case) -> SharedNetwork:
        settings = interfaces.plan_settings(case)
        key = (case.image, settings.get(INCLUDE) or self._plan.interface, settings.get(EXCLUDE, ""))
        if key not in self._networks:
            nodes = self.nodes(case.image)
            try:
                facts = {node.name: node.facts for node in nodes}
                self._networks[key] = interfaces.choose_network(facts, mpi_settings(nodes), *key[1:])
            except InputError as error:
                if f"OMPI_MCA_{INCLUDE}" in case.env:
                    raise self._with_origin(error, case, f"env.OMPI_MCA_{INCLUDE}") from None
                raise self._with_origin(error, case, "mpi_args" if INCLUDE in settings else "interface") from None
        return self._networks[key]

    def topology(self, case: Case) -> Topology:
        try:
            return Topology(case, self._deployment.cluster.labels if case.within or case.across else {})
        except InputError as error:
            raise InputError(f"{case.title}: {error}") from None

    def rails(self, case: Case) -> list[str]:
        """List the fabric's ports as DEVICE:PORT."""
        key = (case.image, case.env.get("NCCL_IB_HCA"))
        if key not in self._rails:
            ports = preflight.fullest_fabric(case, self.nodes(case.image))
            self._rails[key] = [f"{port.device}:{port.number}" for port in ports]
        return self._rails[key]

    def knock(self, cases: Sequence[Case]) -> None:
        """Have each host knock at its two neighbours: a firewall that drops packets would cost a case its limit."""
        for case in self._spanning([self.at_site(case) for case in cases]):
            nodes, network = self.nodes(case.image), self.network(case)
            settings = mpi_settings(nodes) | interfaces.plan_settings(case)
            # A site that names MPI's ports has most likely closed the others.
            if network.selector not in self._silent and not any("_port" in key for key in settings):
                names = [node.name for node in nodes]
                neighbours = {name: [names[i - 1], names[(i + 1) % len(names)]] for i, name in enumerate(names)}
                self._silent[network.selector] = self._ask(nodes, neighbours, network)

    def certain_failure(self, case: Case, nodes: Sequence[Node]) -> Finding | None:
        """Find what must stop this sized case on these hosts."""
        is_benchmark = workload_of(case).is_benchmark
        if is_benchmark and (finding := preflight.equal_names(nodes)):
            return finding
        on_gpus = is_benchmark and self._plan.gpu and not self._plan.on_cpu
        if on_gpus and (finding := preflight.gpu_failure(case, nodes, self._origin)):
            return finding
        return self._still_unreachable(case, nodes) if len(nodes) > 1 else None

    def _still_unreachable(self, case: Case, nodes: Sequence[Node]) -> Finding | None:
        """Knock again where there was no answer, since a link may have come back."""
        network, names = self.network(case), {node.name for node in nodes}
        earlier = self._silent.get(network.selector, {})
        doubted = {name: [peer for peer in earlier.get(name, []) if peer in names] for name in names}
        return preflight.unreachable(self._ask(nodes, doubted, network), elsewhere=earlier)

    @staticmethod
    def _ask(nodes: Sequence[Node], peers: dict[str, list[str]], network: SharedNetwork) -> dict[str, list[str]]:
        asking = [node for node in nodes if peers[node.name]]
        return fan_out(asking, lambda node: silent_peers(node.host, peers[node.name], network) or []).values

    @cached_property
    def _names(self) -> SiteNames:
        first = self._plan.cases[0]
        try:
            return detect(self._plan, self._deployment.nodes(first.image))
        except InputError as error:
            raise self._with_origin(error, first, "interface") from None

    def _with_origin(self, error: InputError, case: Case, key: str) -> InputError:
        if key == "interface" and not self._plan.interface:
            return error
        return InputError(f"{error}\nThat interface comes from {self._origin(case, key)}")

    def _spanning(self, cases: Sequence[Case]) -> list[Case]:
        hosts = len(self._deployment.cluster.live)
        return [case for case in cases if (case.nodes > 1 or case.all_nodes) and hosts >= max(case.nodes, 2)]
