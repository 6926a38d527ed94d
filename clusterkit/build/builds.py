"""Make a deployment's builds, or find them."""

import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

from clusterkit import activity, console
from clusterkit.activity import Activities
from clusterkit.build import compiler_cache, copies
from clusterkit.build.artifact import SCRIPTS, Artifact, Surroundings
from clusterkit.build.first_error import first_error
from clusterkit.build.platform import Builder, Platform, platforms
from clusterkit.build.quick import only_funcs
from clusterkit.build.recipe import tasks_of
from clusterkit.build.source import locate
from clusterkit.deploy.deployment import Deployment
from clusterkit.deploy.naming import digest
from clusterkit.deploy.node import Node
from clusterkit.errors import ClusterError, HostError, InputError
from clusterkit.facts import gpus
from clusterkit.facts.gpus import vendor_of
from clusterkit.hosts.names import fold, folded_lines
from clusterkit.plans.model import Case
from clusterkit.remote.fanout import Background, Outcomes, fan_out, interrupted, winding_down
from clusterkit.remote.host import Host
from clusterkit.remote.quoting import quote
from clusterkit.results.record import RUNS
from clusterkit.scripts import script
from clusterkit.secrets import MaskedFile

BUILD_TIMEOUT = 6 * 3600
UNUSED_DAYS = 14
type _Refs = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class _Holdings:
    store_id: str  # equal on nodes that share a filesystem
    keys: set[str]


class CompileFailed(InputError):
    """A recipe did not succeed."""


class Builds:
    def __init__(self, deployment: Deployment, arch: Sequence[str] = (), *, quick: bool = False) -> None:
        self._deployment, self._arch = deployment, arch
        self._plan = deployment.plan
        self.only_funcs = only_funcs(self._plan) if quick else None
        self._tasks = tasks_of(self._plan, self.only_funcs)
        self._platforms: dict[tuple[str | None, _Refs], list[Platform]] = {}  # by image, and by the cases' refs
        self._is_current = False  # whether the nodes are known to have what the sources call for
        self._early: tuple[Background[None], threading.Event] | None = None  # a compile, and what stops it

    def look_again(self) -> None:
        self._is_current = False

    def make(self, *, prune: bool = False, before_compiling: Callable[[], None] | None = None) -> None:
        if not self._tasks:
            console.say(f"plan {self._plan.name} builds nothing")
            return
        self._is_current = False
        try:
            surveyed = self._survey(refresh=True)
            if self._early and before_compiling:
                before_compiling()
            with activity.shown(
                f"building {', '.join(task.name for task in self._tasks)}", self._deployment.activities
            ):
                if self._await_early():
                    before_compiling = None
                self._make_all(surveyed, before_compiling)
        finally:
            self.stop_early()
        for platform in surveyed if prune else []:
            console.say(folded_lines(fan_out(self._live(platform), partial(self._prune, platform)).all()))
        self._is_current = True

    def start_early(self, host: Host) -> None:
        """Compile on this host while the others are still being deployed, for the GPUs of all that are like it."""
        deployment, stop = self._deployment, threading.Event()
        facts = [deployment.surveys.of(each) for each in deployment.cluster.live]
        cpu = deployment.surveys.of(host)["system"].pairs["arch"]
        found = [gpu.target for each in facts if each["system"].pairs["arch"] == cpu for gpu in gpus.gpus(each)]
        alone = Builds(deployment.only(host), self._arch or gpus.ordered_targets(found), quick=bool(self.only_funcs))

        def make() -> None:
            interrupted.event = stop
            alone._make_all(alone._survey(refresh=True), None)

        self._early = (Background(make), stop) if self._tasks else None

    def stop_early(self) -> None:
        if self._early:
            (call, stop), self._early = self._early, None
            stop.set()
            call.done.wait(5)

    def _await_early(self) -> bool:
        """Return whether there was an early start. Its errors are met again, but a failed compile is not repeated."""
        if not self._early:
            return False
        self._early[0].done.wait()
        if isinstance(error := self._early[0].error, CompileFailed):
            raise error
        return True

    def _make_all(self, platforms: list[Platform], before_compiling: Callable[[], None] | None) -> None:
        surveyed = [(platform, self._holdings(platform)) for platform in platforms]
        for platform, holdings in surveyed:
            self._restore(platform, holdings)
        to_compile = [(platform, missing) for platform, held in surveyed if (missing := _missing(platform, held))]
        if to_compile and before_compiling:
            before_compiling()
        for platform, missing in to_compile:
            self._require_space(platform, missing)
        for number, (platform, holdings) in enumerate(surveyed):
            # An earlier one, at other refs, may have made some of its builds meanwhile.
            self._make(platform, self._holdings(platform) if number else holdings, self._deployment.activities)

    def _restore(self, platform: Platform, holdings: dict[str, _Holdings]) -> None:
        node = self._live(platform)[0]
        for artifact in _missing(platform, holdings):
            if copies.restore(artifact.key, node):
                holdings[node.name].keys.add(artifact.key)
                console.say(f"{artifact.task.name}: sent this machine's copy to {node.name}")

    @property
    def has_debug_library(self) -> bool:
        return any({"--debug", "DEBUG=1"} & set(task.flags) for task in self._tasks)

    def require(self) -> None:
        """Refuse to go on unless every node has the builds that the plan and its sources call for now."""
        if self._is_current or not self._tasks:
            return
        for platform in self._survey(refresh=False):
            holdings = self._holdings(platform)
            for name, artifact in platform.artifacts.items():
                if lacking := [node for node, held in holdings.items() if artifact.key not in held.keys]:
                    raise InputError(
                        f"build {name} is missing or stale on {fold(lacking)}: run `build` first, "
                        "with the same --plan, --arch and --quick"
                    )
        self._is_current = True

    def on(self, node: Node, case: Case) -> dict[str, Artifact]:
        """Return the case's builds on the node: none before they are made or required."""
        if not self._is_current:
            return {}
        surveyed = self._platforms.get((case.image, tuple(case.refs.items())), [])
        found = (each for each in surveyed if any(node.name == n.name for n in each.nodes))
        return next((platform.artifacts for platform in found), {})

    def all(self) -> Iterator[tuple[str | None, Artifact]]:
        by_key = {
            (image, artifact.key): artifact
            for (image, _), found in self._platforms.items()
            for platform in found
            for artifact in platform.artifacts.values()
        }
        return ((image, artifact) for (image, _), artifact in by_key.items())

    def _survey(self, *, refresh: bool) -> list[Platform]:
        plan, provision = self._plan, self._deployment.provision
        wanted = dict.fromkeys((case.image, tuple(case.refs.items())) for case in plan.cases)
        tasks = {refs: tasks_of(plan, self.only_funcs, dict(refs)) for _, refs in wanted}
        located = Background(
            lambda: {refs: {task.name: locate(task, refresh=refresh) for task in tasks[refs]} for refs in tasks}
        )
        settings = digest(plan.container, plan.init, plan.setup_steps, provision.upload_names)
        nodes = {image: self._deployment.nodes(image, need_gpus=not self._arch) for image in plan.images}
        self._deployment.require_current()
        for image, refs in wanted:
            self._platforms[image, refs] = platforms(
                nodes[image], tasks[refs], located.result()[refs], self._arch, Surroundings(settings, provision.stamp)
            )
        return [platform for found in self._platforms.values() for platform in found]

    def _live(self, platform: Platform) -> list[Node]:
        return [node for node in platform.nodes if node.name not in self._deployment.cluster.dropped]

    def _holdings(self, platform: Platform) -> dict[str, _Holdings]:
        keys = [artifact.key for artifact in platform.artifacts.values()]

        def ask(node: Node) -> _Holdings:
            claim = self._deployment.hold.claim_file(node.bare)
            listing = script(SCRIPTS / "list_store.sh", keys, store=node.store, token=secrets.token_hex(8), claim=claim)
            store_id, *found = node.host.run(listing).checked("read the store of builds").split()
            return _Holdings(store_id, set(found))

        return self._deployment.cluster.survivors(fan_out(self._live(platform), ask))

    def _require_space(self, platform: Platform, missing: list[Artifact]) -> None:
        """Refuse a node that lacks room.

        A builder needs room for the objects. The others get only the result, which is far smaller.
        """
        most = max(artifact.task.recipe.disk_gigabytes for artifact in missing)
        builders = {builder.node.name for builder in platform.builders}

        def check(node: Node) -> None:
            needed = most if node.name in builders else most / 10
            listing = node.host.run(f"df -Pk {quote(node.store)}/builds").stdout.split()
            if len(listing) > 3 and listing[-3].isdecimal() and (free := int(listing[-3]) / (1 << 20)) < needed:
                raise HostError(
                    f"{free:.2f} GB of disk space is free for {node.store}, and building needs over {needed:g}"
                )

        if errors := fan_out(self._live(platform), check).errors:
            raise ClusterError(f"{folded_lines(errors)}\nFree some, or leave those hosts out with --exclude")

    def _prune(self, platform: Platform, node: Node) -> str:
        """Remove other versions of this plan's builds, and whatever has not been used for some time."""
        ours = " ".join(f"{artifact.key} {artifact.tree_key}" for _, artifact in self.all())
        text = script(SCRIPTS / "prune.sh", days=UNUSED_DAYS, names=" ".join(platform.artifacts), keys_in_use=ours)
        said = node.host.run(self._deployment.hold.claims_script(node.store) + text, timeout=600).checked("prune")
        return f"pruned {console.counted(said.count('builds/'), 'old build')}"

    def _make(self, platform: Platform, holdings: dict[str, _Holdings], activities: Activities) -> None:
        """Each build starts as soon as it can, on a node of its own where there is one."""
        calls: dict[str, Background[None]] = {}
        dropped = self._deployment.cluster.dropped
        builders = [builder for builder in platform.builders if builder.node.name not in dropped]
        builders = builders or [replace(platform.builders[0], node=node) for node in self._live(platform)[:1]]
        with winding_down(calls.values()):
            for index, (name, artifact) in enumerate(platform.artifacts.items()):
                builder = builders[index % len(builders)]
                needs = {need: calls[need] for need in artifact.needs}
                calls[name] = Background(
                    partial(self._make_one, platform, artifact, builder, holdings, needs, activities)
                )
            for call in calls.values():
                call.done.wait()
        for call in calls.values():
            call.result()

    def _make_one(
        self,
        platform: Platform,
        artifact: Artifact,
        builder: Builder,
        holdings: dict[str, _Holdings],
        needs: dict[str, Background[None]],
        activities: Activities,
    ) -> None:
        def held_anywhere(key: str) -> bool:
            return any(key in held.keys for held in holdings.values())

        name, key = artifact.task.name, artifact.key
        holder = next((node for node in self._live(platform) if key in holdings[node.name].keys), None)
        outcome, is_new = "up to date", holder is None
        if holder is None:
            library = artifact.needs.get(artifact.task.library or "")
            can_start_early = library and library.task.recipe.headers and artifact.task.recipe.early
            early = bool(can_start_early and library and not held_anywhere(library.key))
            holder = builder.node
            try:
                _compile(artifact, builder, list(needs.values()), activities, early=early)
            except HostError as error:
                raise ClusterError(f"{holder.name}: while building {name}: {error}") from None
            outcome = f"built on {holder.name}"
        # One copy for each filesystem that lacks it.
        served = {holdings[holder.name].store_id, *(held.store_id for held in holdings.values() if key in held.keys)}
        live = self._live(platform)
        receivers = {holdings[node.name].store_id: node for node in live if holdings[node.name].store_id not in served}
        errors = self._hand_out(key, holder, list(receivers.values()), is_new=is_new) if receivers or is_new else {}
        if receivers:
            failed = {holdings[name].store_id: error for name, error in errors.items()}
            lost = {node.name: failed[store] for node in live if (store := holdings[node.name].store_id) in failed}
            self._deployment.cluster.survivors(Outcomes({holder.name: None}, lost))
            outcome += (
                f", copied to {fold(node.name for node in receivers.values() if node.name not in lost) or 'none'}"
            )
        details = [artifact.source.commit[:12], *(vendor_of(target).label(target) for target in artifact.targets)]
        if "ONLY_FUNCS" in artifact.task.env:
            details.append("quick")
        console.say(f"{name} ({', '.join(details)}): {outcome}")

    def _hand_out(self, key: str, holder: Node, receivers: list[Node], *, is_new: bool) -> dict[str, HostError]:
        try:
            with (
                copies.packed(key, holder, receivers) as original,
                copies.keeping(original) if is_new else nullcontext() as overhear,
            ):
                errors = original.spread(receivers, self._plan.interface, overhear)
        except HostError as error:
            if receivers:
                raise ClusterError(f"{holder.name}: {error}") from None
            return {}
        return errors


def _missing(platform: Platform, holdings: dict[str, _Holdings]) -> list[Artifact]:
    """List the builds that no node has."""
    held = {key for each in holdings.values() for key in each.keys}
    return [artifact for artifact in platform.artifacts.values() if artifact.key not in held]


def _compile(
    artifact: Artifact, builder: Builder, needs: list[Background[None]], activities: Activities, *, early: bool
) -> None:
    node, jobs, name = builder.node, builder.jobs(artifact.task), artifact.task.name
    log = RUNS / "builds" / f"{artifact.key}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        output = stack.enter_context(log.open("wb", buffering=0))
        kept = MaskedFile(output)
        stack.callback(kept.flush)
        upload = stack.enter_context(_uploaded(artifact, node))
        if not (artifact.task.recipe.is_quick or compiler_cache.provide(node)) and artifact.source.working_files:
            console.say(f"note: each edit will compile all of {name}; install ccache here or on {node.name}")

        def run(text: str) -> int:
            with activities.doing(f"compiling {name}", node.name) as show:

                def keep(chunk: bytes) -> None:
                    kept.write(chunk)
                    show(chunk)

                return node.host.run(node.exports + text, out=keep, timeout=BUILD_TIMEOUT, kill_leftovers=True).status

        if early:
            console.say(f"{name}: compiling on {node.name} while {artifact.task.library} does")
            headers = stack.enter_context(_uploaded(artifact.needs[artifact.task.library or ""], node))
            run(artifact.early_script(node.store, upload, headers, jobs))
        for need in needs:
            need.result()
        start = output.tell()
        console.say(f"{name}: compiling on {node.name} with {console.counted(jobs, 'job')}; the log is {log}")
        if run(artifact.compile_script(node.store, upload, jobs)):
            kept.flush()
            error = first_error(log.read_bytes()[start:])
            raise CompileFailed(f"build {name} failed on {node.name}:\n{error}\nThe whole log: {log}")


@contextmanager
def _uploaded(artifact: Artifact, node: Node) -> Iterator[str]:
    path = f"{node.store}/incoming/{secrets.token_hex(8)}"
    try:
        with artifact.source.archive() as archive:
            receive = f"mkdir -p {quote(node.store)}/incoming && umask 077 && cat >{quote(path)}"
            node.host.feed(receive, archive.chunks()).checked("receive the source")
        yield path
    finally:
        with suppress(HostError):
            node.host.run(f"rm -f {quote(path)}")
