"""A plan as a script or a Volcano Job that needs no clusterkit. Pure, but for reading local sources."""

import base64
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from clusterkit import console, launchers
from clusterkit.build.artifact import variable_for
from clusterkit.build.recipe import BuildTask, tasks_of
from clusterkit.build.source import locate
from clusterkit.deploy.engines import batch_wrapper
from clusterkit.deploy.naming import digest, local_user, slug
from clusterkit.errors import InputError
from clusterkit.facts.gpus import VENDORS, vendor_of
from clusterkit.job import HostPaths
from clusterkit.plans import site
from clusterkit.plans.formats.kubernetes_jobs import END_OF_CASES
from clusterkit.plans.model import HOST_IMAGE, USUAL_GPUS, Case, Kubernetes, Plan, Slurm
from clusterkit.plans.write import dump_yaml
from clusterkit.remote.quoting import exports, join, quote
from clusterkit.remote.schedulers import pods
from clusterkit.remote.schedulers.slurm import allocation_flags
from clusterkit.results.log import CASE_MARK, EXIT_MARK
from clusterkit.run.capacity import most_gpus_a_node
from clusterkit.scripts import script
from clusterkit.secrets import holds_secret, is_secret_name
from clusterkit.workloads import workload_of

FORMATS = ("sh", "sbatch", "volcano")
SSH_PORT = 2222
_HERE = Path(__file__).parent
_LARGEST_EMBEDDED = 64 << 10
_UNCHECKED = (
    "unlike `run`, an export does not check `expect`, `metrics`, a fallback to TCP, or which library was loaded"
)


class Export:
    def __init__(self, plan: Plan, cases: Sequence[Case], arch: Sequence[str]) -> None:
        """`cases` are sized."""
        self._plan, self._cases, self._arch = plan, cases, arch
        self._root = f"/tmp/clusterkit-export-{local_user()}-{digest(plan, list(arch), length=8)}"
        self._nodes = max(case.nodes for case in cases)
        self._most_ranks = max(case.ranks_by_node()[0] for case in cases)
        images = {case.image for case in cases}
        if len(images) > 1:
            raise InputError("an export holds one image; choose it with --image, or its cases with --case")
        self._image = images.pop()
        if plan.uploads:
            raise InputError("an export cannot carry the plan's uploads; put them in the image")
        if plan.init:
            raise InputError("an export cannot carry the plan's `init`; leave it out, and run it before the script")
        for case in cases:
            if site.uses_any(case):
                raise InputError(f"{case.title}: an export cannot look at the hosts; give their names under `site`")
            if ":" in case.args:
                raise InputError(f"{case.title}: a plain mpirun line cannot pass the argument ':'")
            if case.covers_hosts or case.duration or case.within or case.across:
                raise InputError(f"{case.title}: an export runs a case once, on one group; leave it out with --case")
            if case.requirements:
                raise InputError(f"{case.title}: an export cannot install its requirements; use a `setup` step")
        _refuse_secrets(plan, cases)
        self._vendor = VENDORS.get(plan.gpu or "")
        console.say(f"note: {_UNCHECKED}")

    def shell(self, hosts: Sequence[str]) -> str:
        where = f"Run it in the image {self._image}, on" if self._image not in (None, HOST_IMAGE) else "Run it on"
        chosen = (
            f"HOSTS=${{HOSTS:-{quote(' '.join(hosts))}}}" if hosts else ': "${HOSTS:?name the hosts: HOSTS=\\"a b\\"}"'
        )
        once_a_host = 'for host in $HOSTS; do printf %s "$prepare" | ssh "$host" sh || exit; done'
        return (
            f"#!/bin/sh\n# Plan {slug(self._plan.name)}. {where} a host that reaches the others by ssh.\n{chosen}\n"
            f"{self._prepared(once_a_host)}{self._body([])}"
        )

    def sbatch(self, partition: str, settings: Slurm) -> str:
        if self._plan.gpu and not settings.gpus:  # a step does not inherit the GPUs that --exclusive granted
            settings = replace(settings, gpus=self._gpus)
        flags = [f"--job-name={slug(self._plan.name)}", *allocation_flags(partition, settings, self._nodes)]
        flags.append(f"--ntasks-per-node={self._most_ranks}")
        inside = []
        if self._image and self._image != HOST_IMAGE:
            inside = batch_wrapper(self._image, self._plan.gpu)
        each = f"srun --overlap --ntasks={self._nodes} --ntasks-per-node=1 --whole {join([*inside, 'sh'])}"
        return (
            "#!/bin/sh\n"
            + "".join(f"#SBATCH {quote(flag)}\n" for flag in flags)
            + "HOSTS=$(scontrol show hostnames)\n"
            + self._prepared(f'printf %s "$prepare" | {each} || exit')
            + self._body(inside)
        )

    def volcano(self) -> str:
        if not self._image:
            raise InputError("a Volcano Job needs an image; give --image")
        settings = self._plan.kubernetes or Kubernetes()
        name = slug(self._plan.name)
        gpus = settings.gpus or self._gpus
        patience = settings.wait + (3600 if self._plan.builds else 0)
        # mpirun runs on the first worker. In the launcher's pod it could take a worker on the same node for itself.
        launcher = script(_HERE / "export_await_workers.sh", port=SSH_PORT, patience=patience)
        launcher += f"""ssh -p {SSH_PORT} "${{HOSTS%% *}}" "HOSTS='$HOSTS' sh" <<'{END_OF_CASES}'\n"""
        launcher += f"{self._body([], SSH_PORT)}{END_OF_CASES}\n"
        worker = self._prepared('sh -c "$prepare" || exit')
        if self._plan.builds:
            worker += "unset LD_PRELOAD\n"  # the image's own library would beat the built one
        worker += script(_HERE / "export_worker.sh", port=SSH_PORT)

        def template(role: str, text: str, gpus: int) -> pods.Manifest:
            # Kubernetes reads $$ as one $.
            return pods.pod(
                self._plan, self._image or "", role, ["/bin/sh", "-c", text.replace("$$", "$$$$")], gpus, {}
            )

        workers = pods.one_a_node(template("mpiworker", worker, gpus), {pods.JOB_LABEL: name})
        workers["spec"]["containers"][0]["ports"] = [{"name": "ssh", "containerPort": SSH_PORT}]
        master = template("mpimaster", launcher, 0)
        master["spec"]["containers"][0] |= {"resources": {}, "securityContext": {}}
        done = [{"event": "TaskCompleted", "action": "CompleteJob"}]
        tasks = [
            {"name": "mpimaster", "replicas": 1, "policies": done, "template": master},
            {"name": "mpiworker", "replicas": self._nodes, "template": workers},
        ]
        failures = [{"event": event, "action": "TerminateJob"} for event in ("PodFailed", "PodEvicted")]
        plugins = {"ssh": [f"--ssh-port={SSH_PORT}"], "svc": []}
        return dump_yaml(pods.volcano_job({"name": name}, tasks, settings.queue, plugins=plugins, policies=failures))

    @property
    def _gpus(self) -> int:
        if any(case.rank_per_gpu for case in self._plan.cases):
            return USUAL_GPUS
        return most_gpus_a_node(self._cases)

    @property
    def _paths(self) -> HostPaths:
        folders = {f"build.{task.name}": f"{self._root}/{task.name}" for task in tasks_of(self._plan)}
        libraries = [f"{folder}/lib" for folder in folders.values()]
        if libraries and self._vendor:
            libraries.append(f"{self._vendor.usual_home}/{self._vendor.runtime_folder}")
        places = folders | {"dir.work": self._root, "dir.logs": f"{self._root}/logs"}
        return HostPaths(places, [f"{folder}/bin" for folder in folders.values()], libraries)

    def _body(self, inside: list[str], ssh_port: int | None = None) -> str:
        paths = self._paths
        folders = [*paths.programs, *(folder for case in self._cases for folder in map(paths.fill, case.binary_dirs))]
        folders = [*dict.fromkeys(folders), *([f"{self._plan.mpi}/bin"] if self._plan.mpi else [])]
        parts = [script(_HERE / "export_cases.sh", case_mark=CASE_MARK, exit_mark=EXIT_MARK)]
        if folders:
            parts.append(f'export PATH={quote(":".join(folders))}:"$PATH"')
        named = self._plan.interface or any("tcp_if_" in text for c in self._cases for text in (*c.mpi_args, *c.env))
        if self._nodes > 1 and not named:
            parts.append("choose_network")
        search = ["-x", "PATH"] if folders else []
        parts += [self._line(case, search, inside, ssh_port) for case in self._cases]
        return "\n".join([*self._demands(), *parts, "exit $failed\n"])

    def _demands(self) -> list[str]:
        """Return the lines that require the secret variables from whoever runs the script."""
        names = sorted({name for case in self._cases for name in _secret_variables(case)})
        if names:
            console.say(f"note: an export holds no secret, so set these where it runs: {', '.join(names)}")
        return [f'export {name}="${{{name}:?set it first: it is secret, so this script lacks it}}"' for name in names]

    def _line(self, case: Case, search: list[str], inside: list[str], ssh_port: int | None) -> str:
        if case.refs:
            raise InputError(f"{case.title}: an export has one ref of each build")
        if not case.uses_mpi:
            raise InputError(f"{case.title}: an export starts its ranks by Open MPI, not by {case.launcher}")
        secret = _secret_variables(case)
        search = [*search, *(word for name in secret for word in ("-x", name))]
        workload = workload_of(replace(case, env={name: case.env[name] for name in case.env if name not in secret}))
        job = workload.job(self._paths)
        options = launchers.portable_options(job, self._plan.interface, ssh_port)
        check = join(["check", case.title, str(job.timeout), workload.export_check()])
        hosts = f'--host "$(hosts {" ".join(map(str, job.slots))})"'
        rest = join([*search, *options, *inside, *job.rank_words()])
        return f"{check} \\\n  mpirun --allow-run-as-root -np {job.ranks} {hosts} {rest}\n"

    def _prepared(self, on_every_node: str) -> str:
        """Return the shell that runs the set-up steps and the builds on every node."""
        tasks = tasks_of(self._plan)
        steps = [join(["sh", "-ec", step]) for step in self._plan.setup_steps] + list(map(self._build, tasks))
        if not steps:
            return ""
        sources = sorted({task.recipe.source for task in tasks if not task.recipe.source.startswith("/")})
        lines = [f'export PATH={quote(self._plan.mpi)}/bin:"$PATH"'] if self._plan.mpi else []
        lines += [f"export {v.home_variable}=${{{v.home_variable}:-{v.usual_home}}}" for v in VENDORS.values()]
        lines.append(script(_HERE / "export_prepare.sh", sources, WORK=self._root, recipe=digest(steps)))
        lines += [*steps, 'echo "$stamp" >"$WORK/ready"']
        whole = "\n".join(["{", *lines, "} </dev/null\n"])
        return f"prepare={quote(whole)}\n{on_every_node}\n"

    def _build(self, task: BuildTask) -> str:
        recipe = task.recipe
        if recipe.gpu and not self._arch:
            raise InputError(f"build {task.name} needs a GPU target; give --arch")
        if recipe.source.startswith("/"):
            with locate(task, refresh=False).archive() as archive:
                if archive.size > _LARGEST_EMBEDDED:
                    raise InputError(f"build {task.name}: an export cannot carry {recipe.source}; give a git URL")
                source = {"archive": base64.b64encode(b"".join(archive.chunks())).decode()}
        else:
            source = {"archive": "", "url": recipe.source, "ref": recipe.ref or "", "subdir": recipe.subdir or ""}
        env = {"OUT": f"{self._root}/{task.name}"} | {variable_for(need): f"{self._root}/{need}" for need in task.needs}
        env |= {"NCCL_HOME": f"{self._root}/{task.library}"} if task.library else {}
        env |= vendor_of(self._arch[0]).target_variables(self._arch) if recipe.gpu else {}
        env |= task.env
        steps = script(_HERE / "export_build.sh", [task.name, *task.flags], recipe=recipe.script, **source)
        return f"({exports(env)}{steps})"


def _secret_variables(case: Case) -> list[str]:
    return [name for name, value in case.env.items() if is_secret_name(name) or holds_secret(value)]


def _refuse_secrets(plan: Plan, cases: Sequence[Case]) -> None:
    parts: dict[str, object] = {f"build {name}": build for name, build in plan.builds.items()}
    parts |= {"the set-up": plan.setup, "the container": plan.container}
    parts |= {case.title: replace(case, env={}, debug_env={}) for case in cases}
    for place, part in parts.items():
        if holds_secret(msgspec.json.encode(part).decode()):
            raise InputError(f"{place} holds a secret, which an export can take only as a variable in a case's env")
