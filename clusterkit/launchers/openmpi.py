"""Open MPI 4 and 5. mpirun asks an agent of ours for each daemon, in place of ssh."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from shlex import join, quote

from clusterkit.facts.mpi import Mpi
from clusterkit.hosts.names import fold
from clusterkit.launchers import interfaces
from clusterkit.launchers.base import Daemon, MpiLauncher, SlurmStep
from clusterkit.plans.mpi_options import MpiOption, mca, merge_options
from clusterkit.results.judge import Finding

_TRANSPORT_CHOICES = {"pml", "btl", "mtl"}
_BINDING_FLAGS = {"-rankfile", "-rf", "-cpu-set", "-cpu-list", "-bind-to-core", "-bind-to-socket"}
_PLACES_BY_DEVICE = re.compile(r"\b(dist|device)\b")
_PLACES_BY_CPU = re.compile(r"bind|map|rank|-rf|cpu|socket|hwloc")
_HAS_PMIX = re.compile(r"mca:pmix:(ext|pmix)\w*:|ompi:version:full:[5-9]")


class OpenMpi(MpiLauncher):
    title = "Open MPI"
    rank_variable = "OMPI_COMM_WORLD_RANK"
    interface_variable = "OMPI_MCA_btl_tcp_if_include"
    chatter = rb"plm:\w+: Warning: setpgid\("  # our agent was quicker than mpirun's fork

    @staticmethod
    def recognises(mpi: Mpi) -> bool:
        return bool(re.search(r"Open ?(MPI|RTE)|PRRTE", mpi.said))

    def command(self) -> list[str]:
        return [
            *self.mpirun,
            *self._words(self.placement.hosts, self._options()),
            *self._forwarded(),
            *self.job.rank_words(),
        ]

    def portable_options(self, ssh_port: int | None) -> list[str]:
        """Return options that suit Open MPI 4 and 5 alike."""
        options, slots = self._options(portable=True), self.job.slots
        if len(set(slots)) == 1 and "-map-by" not in [option.key for option in options]:
            options.insert(0, MpiOption(("-N", str(slots[0]))))
        options.append(mca("orte_keep_fqdn_hostnames", 1))  # or mpirun cuts each host at its first dot
        if ssh_port:
            options.append(mca("plm_rsh_args", f"-p {ssh_port}"))
        return [*(word for option in options for word in option.words), *self._forwarded()]

    def start_script(self, rank: Sequence[str]) -> str:
        # Open MPI 5.0.7 does not count the slots of its own host if that is given by address.
        hosts = ["localhost", *self.placement.addresses[1:]]
        words = self._words(hosts, merge_options(self._options(), self._agent_options()))
        agent = f"printf '\\037daemon %s\\n' \"{self.job.paths.logs} $*\""
        # For each host, mpirun closes every file that it could have open, and containers allow up to a billion.
        fewer_files = f'export CLUSTERKIT_FILES="$(ulimit -Sn)"; ulimit -Sn {1024 + 8 * self.job.ranks} 2>/dev/null'
        write_agent = f"printf '%s\\n' {quote(agent)} >{self._run_folder}/agent || exit"
        return f"{write_agent}\n{fewer_files}\nexec {join(['mpirun', *words, *rank])}"

    def preamble(self) -> str:
        shortcuts = (f'export {name}="${{{name}-{value}}}"\n' for name, value in self._shortcuts.items())
        return super().preamble() + "".join(shortcuts)

    def rank_script(self, node_exports: str) -> str:
        """Undo what was meant only for mpirun and its daemons. PMIx's store must stay as the daemon's is."""
        own = {name: value for name, value in self._shortcuts.items() if name.startswith("HWLOC")}
        unset = "".join(f'[ "${name}" != {value} ] || unset {name}\n' for name, value in own.items())
        return f'{unset}[ -z "$CLUSTERKIT_FILES" ] || ulimit -Sn "$CLUSTERKIT_FILES"\n'

    def output_files(self) -> str | None:
        """Use files, since Open MPI 4's --tag-output loses short lines."""
        has_own = any("output" in option.key for option in self.plan_options())
        return None if has_own or self.job.nodes == 1 else f"{self._run_folder}/output/*/rank.*/std*"

    def daemon_marker(self) -> bytes:
        return f"\x1fdaemon {self.job.paths.logs} ".encode()

    def daemon(self, request: str) -> Daemon | None:
        address, _, script = request.partition(" ")
        host = dict(zip(self.placement.addresses, self.placement.hosts, strict=True)).get(address)
        # Keep only the daemon's command: around it, mpirun writes set-up in the dialect of the head's login shell.
        if found := re.search(r"([^\s;]*\b(orted|prted)) +(-.*?)[ )]*$", script):
            script = f'set -- {found[2]}; command -v "$1" >/dev/null || set -- {found[1]}\nexec "$1" {found[3]}'
        return Daemon(host, script) if host else None

    def slurm_step(self, run_on_head: Callable[[str], str]) -> SlurmStep | None:
        env, binding = {}, "none"
        for option in self._options():
            if option.name in ("mca", "gmca", "omca"):
                env[f"OMPI_MCA_{option.key}"] = option.value
            elif option.name == "bind-to":
                binding = option.value
            elif option.name not in ("prtemca", "oversubscribe"):
                return None
        return SlurmStep("pmix", env, binding) if _HAS_PMIX.search(run_on_head("ompi_info --parsable")) else None

    def explain(self, finding: Finding, *, ranks_started: bool) -> Finding:
        """Name the hosts that have several addresses. The log shows neither them, nor that UCX was asked for."""
        hosts = self.placement.aliased if self._is_version_4 else []
        fact = f"MPI's interface has several addresses on {fold(hosts)}"
        lacks_ucx = "Component: ucx" in finding.evidence
        if hosts and (lacks_ucx or finding.cause == "mpi-several-addresses"):
            summary = f"{fact}, and MPI has no UCX" if lacks_ucx else fact
            return Finding("mpi-several-addresses", summary, hosts[0] if len(hosts) == 1 else None, finding.evidence)
        if hosts and finding.cause == "hang" and not ranks_started:  # Open MPI's own message is often lost
            finding.evidence.insert(0, f"{fact}, which hangs Open MPI 4's TCP")
        return finding

    @property
    def _is_version_4(self) -> bool:
        mpi = self.placement.mpi
        return not (mpi and mpi.version) or int(mpi.version.partition(".")[0]) < 5

    @property
    def _run_folder(self) -> str:
        return f"{self.job.paths.logs}/.run"

    def _words(self, hosts: Sequence[str], options: Sequence[MpiOption]) -> list[str]:
        words = [word for option in options for word in option.words]
        return ["--allow-run-as-root", "-np", str(self.job.ranks), "--host", self.slots(hosts), *words]

    def _forwarded(self) -> list[str]:
        return [word for name, value in self.job.forwarded_env.items() for word in ("-x", f"{name}={value}")]

    def _options(self, *, portable: bool = False) -> list[MpiOption]:
        """Return our defaults under the plan's options."""
        job, placement = self.job, self.placement
        own = self.plan_options()
        set_by_plan = {option.key for option in own} | {name.removeprefix("OMPI_MCA_") for name in job.env}
        mappings = [option.value for option in own if option.name == "map-by"]
        mappings += [value for key, value in placement.settings.items() if "rmaps" in key]
        binds = set_by_plan & _BINDING_FLAGS or any("pe=" in mapping.lower() for mapping in mappings)
        defaults = [] if binds else [MpiOption(("--bind-to", "none"))]
        if not (portable or set_by_plan & _TRANSPORT_CHOICES):
            defaults += self._transport()
        if placement.oversubscribed:
            defaults.append(mca("mpi_yield_when_idle", 1))
        if placement.interface and job.nodes > 1:
            if "btl_tcp_if_exclude" not in set_by_plan:
                defaults.append(mca("btl_tcp_if_include", placement.interface))
            if "oob_tcp_if_exclude" not in set_by_plan:
                key, flag = ("oob_tcp_if_include", "--mca") if self._is_version_4 else ("prte_if_include", "--prtemca")
                defaults.append(mca(key, placement.interface, flag))
        options = merge_options((option for option in defaults if option.key not in set_by_plan), own)
        return interfaces.fitted(options, placement.settings, placement.interface, placement.other_interfaces)

    def _transport(self) -> list[MpiOption]:
        """Choose plain TCP for a benchmark, where MPI only introduces the ranks: it is what always works."""
        job, interface = self.job, self.placement.interface
        if self.placement.aliased and self._is_version_4:
            # Except here: Open MPI 4's TCP calls from an interface's first address, and answers only its last.
            options = [mca("pml", "ucx"), mca("opal_common_ucx_tls", "any"), mca("opal_common_ucx_devices", "any")]
            if job.is_benchmark and interface and "/" not in interface:
                options.append(MpiOption(("-x", f"UCX_NET_DEVICES={interface}")))
            return options
        if not job.is_benchmark:
            return []
        btl = ["self", "vader" if self._is_version_4 else "sm", *(["tcp"] if job.nodes > 1 else [])]
        return [mca("pml", "ob1"), mca("btl", ",".join(btl)), mca("coll", "basic,libnbc,self,tuned")]

    def _agent_options(self) -> list[MpiOption]:
        """Make mpirun ask our agent for each daemon, all at once and none through another."""
        flag, launcher, runtime = ("--mca", "rsh", "orte") if self._is_version_4 else ("--prtemca", "ssh", "prte")
        # Also on one host, where no daemon is needed: mpirun refuses to start in an image that has no ssh.
        settings = {"agent": f"sh {self._run_folder}/agent", "no_tree_spawn": 1, "num_concurrent": self.job.nodes + 1}
        options = [mca(f"{runtime}_tmpdir_base", self._run_folder, flag), mca("plm", launcher, flag)]
        options += [mca(f"plm_{launcher}_{key}", value, flag) for key, value in settings.items()]
        if self.job.nodes > 1:
            options.append(MpiOption(("--leave-session-attached",)))
        if self.output_files():
            folder = f"{self._run_folder}/output"
            options.append(
                MpiOption(("--output-filename", folder) if self._is_version_4 else ("--output", f"dir={folder}"))
            )
        return options

    @cached_property
    def _shortcuts(self) -> dict[str, str]:
        """Exploring the machine is most of a daemon's start-up, though it needs the result only to place ranks."""
        job, site = self.job, self.placement.settings
        by_plan = (f"{name}={value}" for name, value in job.env.items() if "_MCA_" in name)
        by_site = (f"{key}={value}" for key, value in site.items() if key.startswith(("rmaps", "hwloc")))
        placing = " ".join([*job.mpi_args, *by_plan, *by_site])
        if _PLACES_BY_DEVICE.search(placing):
            return {}
        unplaced = job.is_benchmark and not _PLACES_BY_CPU.search(placing)
        shortcuts = {
            "HWLOC_COMPONENTS": "no_os,stop" if unplaced else "-linux:pci,-pci",
            "HWLOC_PLUGINS_PATH": "/dev/null",
        }
        if job.is_benchmark:
            shortcuts["PMIX_MCA_gds"] = "hash"  # the shared-memory store needs files, and these ranks share little
        return {name: value for name, value in shortcuts.items() if name not in {*job.env, *job.unset}}
