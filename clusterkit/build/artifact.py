"""A build as it is stored, and the scripts that make it. Pure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from clusterkit.build.compiler_cache import lent_folder
from clusterkit.build.recipe import BuildTask
from clusterkit.build.source import Source
from clusterkit.deploy.naming import digest
from clusterkit.facts.gpus import VENDORS, vendor_of
from clusterkit.facts.system import Toolchain
from clusterkit.remote.quoting import exports, in_new_shell, quote
from clusterkit.scripts import script

SCRIPTS = Path(__file__).parent


def variable_for(build: str) -> str:
    return "BUILD_" + re.sub(r"\W", "_", build).upper()


def toolchain_variables(task: BuildTask, targets: Sequence[str], toolchain: Toolchain) -> dict[str, str]:
    variables = {"MPI_HOME": toolchain.mpi_home, "MPI_PATH": toolchain.mpi_home}
    if task.recipe.mpi:  # Red Hat keeps MPI's headers and libraries apart, under no one home
        variables |= {"CPATH": ":".join(toolchain.mpi_includes), "LIBRARY_PATH": ":".join(toolchain.mpi_libs)}
    if targets:
        vendor = vendor_of(targets[0])
        toolkit = toolchain.toolkits[vendor.name]
        variables |= {vendor.home_variable: toolkit.home} | toolkit.variables | vendor.target_variables(targets)
    return {name: value for name, value in variables.items() if value} | task.env


@dataclass(frozen=True)
class Surroundings:
    """Digests of what the plan does to a node before it compiles."""

    settings: str  # the container's, `init`, the set-up steps and the uploads' names
    uploads: str


@dataclass(frozen=True)
class Artifact:
    task: BuildTask
    source: Source
    targets: list[str]
    toolchain: Toolchain
    platform: tuple[str, ...]
    needs: Mapping[str, Artifact]
    surroundings: Surroundings

    @property
    def _configuration(self) -> str:
        """A digest of how and with what it is compiled."""
        recipe, tools = self.task.recipe, self.toolchain
        gpu_tools = [toolkit.version for toolkit in tools.toolkits.values() if self.targets]
        return digest(recipe.script, self.task.flags, self.variables, tools.cc, gpu_tools, self.platform)

    @cached_property
    def key(self) -> str:
        needs = {name: need.key for name, need in self.needs.items()}
        return f"{self.task.name}-{digest(self.source.identity, self._configuration, needs, self.surroundings)}"

    @property
    def tree_key(self) -> str:
        """The name of the folder that it is compiled in."""
        return f"{self.task.name}-{digest(self.source.location, self._configuration)}"

    @property
    def variables(self) -> dict[str, str]:
        return toolchain_variables(self.task, self.targets, self.toolchain)

    def path(self, store: str) -> str:
        return f"{store}/builds/{self.key}"

    def library_folders(self, store: str) -> list[str]:
        """List its own folder of libraries, and those of the runtimes that it links."""
        own = [f"{self.path(store)}/lib"] if self.task.recipe.kernels or not self.task.recipe.programs else []
        runtimes = {"NCCL_HOME": "lib"} | {vendor.home_variable: vendor.runtime_folder for vendor in VENDORS.values()}
        return own + [f"{self.variables[name]}/{lib}" for name, lib in runtimes.items() if self._has_own_folder(name)]

    def compile_script(self, store: str, upload: str, jobs: int) -> str:
        compile_it = script(SCRIPTS / "compile.sh", recipe=self._step(self.task.recipe.script))
        return self._enter_tree(store, upload, jobs) + compile_it + self._verify_script(store)

    def early_script(self, store: str, upload: str, library_upload: str, jobs: int) -> str:
        """Return the script that compiles against the headers of a library that is itself still compiling."""
        library = self.needs[self.task.library or ""]
        return self._enter_tree(store, upload, jobs) + script(
            SCRIPTS / "compile_early.sh",
            recipe=self._step(self.task.recipe.early),
            library_upload=library_upload,
            make_headers=exports(library.variables) + library._step(library.task.recipe.headers),
        )

    def _has_own_folder(self, variable: str) -> bool:
        """Whether the variable names a home other than /usr, which must not come before the plan's MPI."""
        return self.variables.get(variable, "/usr") != "/usr"

    def _step(self, text: str) -> str:
        return in_new_shell(text, self.task.flags)

    def _enter_tree(self, store: str, upload: str, jobs: int) -> str:
        paths = {variable_for(name): need.path(store) for name, need in self.needs.items()}
        if self.task.library:
            paths["NCCL_HOME"] = self.needs[self.task.library].path(store)
        text = exports({"OUT": self.path(store), "JOBS": str(jobs)} | paths | self.variables)
        for vendor in VENDORS.values():
            if self._has_own_folder(vendor.home_variable):
                text += f'export PATH={quote(self.variables[vendor.home_variable])}/bin:"$PATH"\n'
        tree = f"{store}/trees/{self.tree_key}"
        text += script(SCRIPTS / "enter_tree.sh", tree=tree, upload=upload)
        if self.task.recipe.is_quick:
            return text
        cache = {"cache": f"{store}/ccache", "lent": f"{lent_folder(store)}/ccache"}
        return text + script(SCRIPTS / "use_ccache.sh", surroundings=self.surroundings.settings, **cache)

    def _verify_script(self, store: str) -> str:
        recipe, library = self.task.recipe, self.needs.get(self.task.library or "")
        folders = [folder for each in (self, *self.needs.values()) for folder in each.library_folders(store)]
        list_targets = vendor_of(self.targets[0]).list_targets_script() if self.targets else ""
        return list_targets + script(
            SCRIPTS / "verify.sh",
            requires=recipe.requires,
            kernels=recipe.kernels,
            programs=recipe.programs,
            targets=" ".join(vendor_of(target).target_in_file(target) for target in self.targets),
            library=f"lib{recipe.uses}.so" if recipe.uses else "",
            library_folder=f"{library.path(store)}/lib" if library else "/",
            search_path=":".join(folders),
        )
