"""One chain of work on one cluster. The stages are imported lazily, so that a short task starts at once."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from clusterkit import console, secrets
from clusterkit.errors import ClusterkitError, InputError
from clusterkit.session.options import Options
lazy from clusterkit.build.builds import Builds
lazy from clusterkit.deploy.deployment import Deployment
lazy from clusterkit.deploy.hold import Hold
lazy from clusterkit.deploy.lifecycle import Machines
lazy from clusterkit.deploy.naming import deployment_name
lazy from clusterkit.deploy.provision import require_uploads
lazy from clusterkit.deploy.surveys import Surveys
lazy from clusterkit.deploy.teardown import teardown
lazy from clusterkit.facts.gpus import parse_targets
lazy from clusterkit.hosts.choose import HostChoice, choose_hosts, excluded
lazy from clusterkit.hosts.names import folded_lines
lazy from clusterkit.oncall import doctor, doctor_record
lazy from clusterkit.oncall.execute import Answer, execute, shell_command
lazy from clusterkit.oncall.inspect import Inspected, Target, inspect
lazy from clusterkit.plans.adjust import select
lazy from clusterkit.plans.load import origin_of
lazy from clusterkit.plans.model import Case, Plan
lazy from clusterkit.remote.cluster import Cluster
lazy from clusterkit.remote.host import Host
lazy from clusterkit.remote.password import Password
lazy from clusterkit.remote.schedulers.slurm import running_job_number
lazy from clusterkit.remote.sudo import Sudo
lazy from clusterkit.results import record
lazy from clusterkit.results.record import Run, require_unused
lazy from clusterkit.run import before_build, recording
lazy from clusterkit.run.busy_gpus import drop_hosts_in_use
lazy from clusterkit.run.capacity import require_room
lazy from clusterkit.run.executor import CaseExecutor
lazy from clusterkit.run.options import RunOptions
lazy from clusterkit.run.readiness import Readiness
lazy from clusterkit.session.benchmark import add_benchmark
lazy from clusterkit.session.clusters import open_cluster, require_pods_unused, worker_job
lazy from clusterkit.session.planning import note_variables_left_behind, plan_for, with_system
lazy from clusterkit.triage.choice import triage_plan
lazy from clusterkit.triage.options import TriageOptions
lazy from clusterkit.triage.rounds import Triage, racks_of

DEPLOY_WAIT = 30


class Session:
    """Holds one connection a host until it is closed."""

    def __init__(self, options: Options) -> None:
        if options.resume:
            options = replace(options, resume=str(record.find_run(options.resume)))  # `latest` may move
            recorded = record.load(Path(options.resume or "")).options
            options = replace(options, **{k: v for k, v in recorded.items() if not getattr(options, k, True)})  # type: ignore[arg-type]
        secrets.remember(os.environ)
        self.options = options
        self.keeps_hold = False  # between stages, as a chain does while more of them follow
        self.builds_next = False  # then `deploy` lets the first host that is ready compile
        self.last_run: tuple[Run, Path] | None = None
        self.coming_run: RunOptions | None = None  # if set, `build` refuses to compile for a run that must fail
        self._cluster: Cluster | None = None
        self._plan: Plan | None = None
        self._deployment: Deployment | None = None
        self._builds: Builds | None = None
        self._readiness: Readiness | None = None
        self._holding = ExitStack()
        self._is_holding = False
        self._is_triaging = False

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._builds:
            self._builds.stop_early()
        if cluster := self._cluster:
            try:
                if cluster.is_temporary and self._deployment:
                    self._deployment.remove_containers()
            finally:
                self._cluster = None
                cluster.close()
        self.let_go()

    def let_go(self) -> None:
        """Release the hosts and machines that are held."""
        self._is_holding = False
        self._holding.close()

    @property
    def plan(self) -> Plan:
        self._plan = self._plan or plan_for(self.options)
        return self._plan

    @property
    def plan_if_given(self) -> Plan | None:
        return self.plan if self.options.plan or self.options.binary or self._plan else None

    @cached_property
    def choice(self) -> HostChoice:
        plan = self.plan_if_given
        return choose_hosts(self.options.hosts, plan.name if plan else None, self.options.default_hosts)

    @property
    def cluster(self) -> Cluster:
        return self._open(may_create=False)

    @property
    def lost_hosts(self) -> bool:
        return bool(self._cluster and self._cluster.dropped)

    @cached_property
    def surveys(self) -> Surveys:
        return Surveys()

    @cached_property
    def _hold(self) -> Hold:
        plan = self.plan_if_given
        return Hold(deployment_name(plan) if plan else "none")

    @cached_property
    def _machines(self) -> Machines:
        plan = self.plan_if_given
        return Machines(plan.lifecycle if plan else None)

    @property
    def deployment(self) -> Deployment:
        self._deployment = self._deployment or Deployment(self.cluster, self.plan, self.surveys, self._hold)
        return self._deployment

    @cached_property
    def arch(self) -> list[str]:
        return parse_targets(self.options.arch) if self.options.arch else []

    @property
    def builds(self) -> Builds:
        self._builds = self._builds or Builds(self.deployment, self.arch, quick=self.options.quick)
        return self._builds

    @property
    def readiness(self) -> Readiness:
        def origin(case: Case, key: str) -> str:
            return origin_of(self.options.plan or "", self.options.system, case.title, key)

        self._readiness = self._readiness or Readiness(self.deployment, origin)
        return self._readiness

    def deploy(self, wait: float | None = None, pull: bool = False) -> None:
        with self._deploying(wait, pull=pull, for_run=False):
            meanwhile = self.builds.start_early if self.builds_next and self.options.plan else None
            self.deployment.deploy(need_gpus=not self.arch, pull=pull, meanwhile=meanwhile)

    def build(self, prune: bool = False) -> None:
        with self._held(for_run=False):
            self._choose_benchmark()
            self.builds.make(prune=prune, before_compiling=self._check_cases)

    def _check_cases(self) -> None:
        """With no run to follow, the build may be for other hosts, so a problem is only told."""
        executor = CaseExecutor(self.deployment, self.builds, self.readiness)
        if run := self.coming_run:
            before_build.check(executor, select(self.plan, run.suites, run.cases).cases, allow_skips=run.allow_skips)
        elif self.options.plan and not self.arch:
            try:
                before_build.check(executor, self.plan.cases, allow_skips=True)
            except ClusterkitError as error:
                console.warn(f"building, though `run` would fail on these hosts: {error}")

    def run(self, options: RunOptions | None = None) -> Run:
        """Run the plan's cases. The record is in `last_run` too, also after an interrupt."""
        options = options or RunOptions()
        cases = select(self.plan, options.suites, options.cases).cases
        resumed = record.find_run(self.options.resume) if self.options.resume else None
        wait = options.wait or self.options.wait
        with ExitStack() as stack:
            if resumed:
                stack.enter_context(record.locked(resumed.parent, wait=wait))
                earlier = record.load(resumed)
                options, titles = options.over(earlier.run_options), {case.planned_title for case in earlier.cases}
                cases = [case for case in cases if case.title in titles]
            stack.enter_context(self._held(for_run=True, wait=wait) if self.options.plan else self._provided(wait=wait))
            slots = [host.slots for host in self.cluster.hosts]
            require_room(self.plan, cases, slots, allow_skips=options.allow_skips)
            executor = CaseExecutor(self.deployment, self.builds, self.readiness)
            wanted = [case for case in cases if case.title not in self.plan.left_out]
            executor.check(wanted)
            note_variables_left_behind(wanted, self.choice)
            self.readiness.knock(wanted)
            self._avoid_busy_gpus(force=options.force)
            if resumed:
                run, folder = recording.resumed_record(executor, resumed), resumed.parent
            else:
                run = recording.new_record(executor, cases, self.options.recorded())
                folder = stack.enter_context(recording.new_folder(self.plan.name, options.out))
            if self.plan.doctor:
                self._examine_for(run)
            self.last_run = run, folder
            recording.run_remaining(executor, run, folder, options)
        return run

    def triage(
        self,
        all_pairs: bool = False,
        timeout: int | None = None,
        line_gbps: float | None = None,
        out: str | None = None,
        *,
        uplink_gbps: float | None = None,
        by: str | None = None,
        duration: int | None = None,
    ) -> Run:
        if out:
            require_unused(out)
        self._plan, self._is_triaging = triage_plan(self.plan_if_given, self.options.image), True
        self._deployment = self._builds = self._readiness = None
        self.let_go()
        with self._provided(skip_busy=not self.options.wait):
            executor = CaseExecutor(self.deployment, self.builds, self.readiness)
            racks_of(self.cluster.labels, by)  # to refuse a wrong label before a folder is made
            executor.check(self.plan.cases[:1])
            self._avoid_busy_gpus(force=False)
            run = recording.new_record(executor, [], self.options.recorded())
            run.hosts = recording.host_records(self.readiness.nodes(self.plan.cases[0].image))
            with recording.new_folder("triage", out) as folder:
                self.last_run = run, folder
                options = TriageOptions(all_pairs, timeout, line_gbps, uplink_gbps, by, duration)
                Triage(executor, run, folder, options).run()
        return run

    def use_ref(self, build: str, ref: str) -> None:
        """Build and run this ref from now on. The hosts stay held."""
        others = [each for each in self.options.ref if not each.startswith(f"{build}=")]
        self.options = replace(self.options, ref=[*others, f"{build}={ref}"])
        self._plan = self._deployment = self._builds = self._readiness = None

    def teardown(self) -> None:
        """Remove the deployment. The machines are stopped whatever else goes wrong, unless someone is using them."""
        plan, why_not_stop = self.plan_if_given, "the look for runs on them was cut short"
        self._holding.callback(self._hold.release)
        try:
            if self._builds:
                self._builds.stop_early()
            why_not_stop = self._other_users() if plan and plan.lifecycle and plan.lifecycle.stop else ""
            if self.choice.scheduler == "k8s":
                self.close()
                pods = worker_job(self.choice, plan)
                require_pods_unused(pods, self._hold)
                pods.release()
            elif self.choice.scheduler == "slurm" and self.choice.place and not self._cluster:
                console.say("no allocation is held, so there is nothing to remove")
            else:
                teardown(self.cluster, self.surveys, self._hold, plan)
        finally:
            self._deployment = self._builds = self._readiness = None
            try:
                self._machines.stop(why_not_stop)
            finally:
                self.let_go()

    def execute(self, command: str, timeout: float | None = None) -> dict[str, Answer]:
        """Run a shell command on every host, or in its container if there is a plan."""
        return execute(self.cluster, self.cluster.hosts, self.command_target, shell_command(command), timeout)

    def inspect(
        self, match: str | None = None, job: str | None = None, seconds: int | None = None, *, sudo: bool = False
    ) -> Inspected:
        """Look at a running job, by a pattern for its command line or by its Slurm id."""
        target = Target(match, job, seconds)
        if job and not (self.options.hosts or self._cluster):  # by ssh, Slurm need not be on this machine
            target = replace(target, job=running_job_number(job))
            self.choice = HostChoice(f"Slurm job {job}", scheduler="slurm", job=target.job)
        return inspect(self.cluster, self.root_target if sudo else self.command_target, target)

    def group(self) -> Any:
        """Return a `fabric.Group` of the hosts, with our ssh settings and key checks. It closes with the session."""
        return self.cluster.group()

    def command_target(self, host: Host) -> Host:
        """Return the plan's container, or with --container the only one, or else the host itself."""
        if self.plan_if_given:
            return self.deployment.place(host, self.plan.images[0])[0]
        if self.options.container and not self.cluster.hosts_are_containers:
            found = self.surveys.only_container(host)
            return host.inside(found.engine.enter(found.deployment))
        return host

    def root_target(self, host: Host) -> Host:
        """Return the command target, by way of sudo. In a container we are root already."""
        target = self.command_target(host)
        return target if target.wrapper else self._sudo.on(target)

    @cached_property
    def _sudo(self) -> Sudo:
        password = self.options.sudo_password
        return Sudo(Password(password, "sudo") if password else None)

    def host_names(self) -> list[str]:
        """Without asking a scheduler or contacting a host; none if there are none to be had that way."""
        try:
            specs = self.choice.specs
        except InputError:
            if self.options.hosts:
                raise
            return []
        left_out = excluded(self.options.exclude, specs) if specs else set()
        return [spec.name for spec in specs if spec.name not in left_out]

    @contextmanager
    def _held(self, *, for_run: bool, wait: bool = False, skip_busy: bool = False) -> Iterator[None]:
        """Hold the hosts for a stage. Whatever was learnt before they were held is read again."""
        try:
            if not self._is_holding:
                self._use_machines()
                self._holding.callback(self._hold.release)
                self._hold.is_for_run = for_run or self.coming_run is not None
                self.deployment.look_again()
                if self._builds:
                    self._builds.look_again()
                wait = wait or self.options.wait
                self._hold.take_all(self.cluster, self.deployment.claim_on, wait=wait, skip_busy=skip_busy)
                self._is_holding = True
            yield
        finally:
            if not self.keeps_hold:
                self.let_go()

    @contextmanager
    def _deploying(self, patience: float | None, *, pull: bool = False, **holding: bool) -> Iterator[None]:
        """Start the machines, wait for them to answer, and hold them."""
        lifecycle = self.plan.lifecycle
        require_uploads(self.plan)  # before the machines cost anything
        self._use_machines()
        self._machines.start()
        self._open(may_create=True, pull=pull)
        usual = lifecycle.wait if lifecycle and lifecycle.start else DEPLOY_WAIT
        self.deployment.await_hosts(usual if patience is None else patience)
        self._choose_system()  # again, for hosts that were booting
        with self._held(**holding):
            yield

    @contextmanager
    def _provided(self, **holding: bool) -> Iterator[None]:
        """For a run that needs no chain: deploy to the hosts that answer now, and build."""
        with self._deploying(0, pull=False, for_run=True, **holding):
            self.deployment.deploy(need_gpus=not self.arch)
            self._choose_benchmark()
            self.builds.make()
            yield

    def _use_machines(self) -> None:
        self._holding.callback(self._machines.let_go)
        self._machines.use()

    def _other_users(self) -> str:
        """Say who else holds any of the machines, excluded ones too. One that cannot be reached has no live run."""
        with suppress(ClusterkitError), ExitStack() as stack:
            if self.choice.scheduler:
                return ""
            if self.options.exclude:
                cluster = open_cluster(self.choice, replace(self.options, exclude=None), None)
                stack.callback(cluster.close)
            else:
                cluster = self.cluster
            holders = cluster.each(self._hold.other_holder).values
            return folded_lines({name: busy for name, busy in holders.items() if busy})
        return ""

    def _examine_for(self, run: Run) -> None:
        console.say("doctor: checking every host")
        doctor_record.add_as_stage(run, *doctor.examine(self.cluster, self.command_target, self.plan))
        console.say("\n".join(doctor.diagnosis_lines(run.doctor, verbose=False)))

    def _avoid_busy_gpus(self, *, force: bool) -> None:
        if not (force or self.plan.on_cpu):
            drop_hosts_in_use(self.deployment)

    def _choose_benchmark(self) -> None:
        """For triage, or with no plan file, add the builds that these hosts need for the program."""
        if not self._builds and (self._is_triaging or not self.options.plan):
            add_benchmark(self.deployment, may_use_pytorch=self._is_triaging)

    def _open(self, *, may_create: bool, pull: bool = False) -> Cluster:
        if self._cluster is None:
            self._cluster = open_cluster(
                self.choice, self.options, self.plan_if_given, self._hold if may_create else None, pull=pull
            )
            self._choose_system()
        return self._cluster

    def _choose_system(self) -> None:
        """Where the plan has a system for each GPU vendor, take that of most hosts. Pods were made for one already."""
        cluster, is_open_to_choice = self._cluster, self._plan and self._plan.system_is_assumed
        if not (cluster and is_open_to_choice) or cluster.hosts_are_containers:
            return
        if vendor := self.surveys.usual_vendor(cluster):
            self.options = with_system(self.options, vendor)
            self._plan = self._deployment = self._builds = self._readiness = None
