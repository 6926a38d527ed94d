"""The scripts that drive Docker, podman and Apptainer. Pure: nothing here runs them."""

import re
from dataclasses import dataclass

from clusterkit.deploy.naming import OWNER_LABEL, digest, owner
from clusterkit.errors import InputError
from clusterkit.facts.probe import Facts
from clusterkit.plans.model import HOST_IMAGE, Container
from clusterkit.remote.quoting import join, quote

INSIDE = "/var/lib/clusterkit"
_HOST_IMAGE_TAG = "localhost/clusterkit-host:1"
_HOST_MOUNTS = ["/usr:/usr:ro", "/opt:/opt:ro"]
# Prints a tar of the little that the image `host` needs beside its mounts.
_SKELETON = """[ -L /bin ] || { echo "the image 'host' needs a host whose /bin is a link into /usr" >&2; exit 1; }
empty=$(mktemp -d) && trap 'rm -rf "$empty"' EXIT && cd "$empty" || exit
# /sbin is no link: Docker mounts its init there, and /usr is read-only.
umask 022; mkdir -p usr opt etc/ssl sbin root home var/tmp tmp && chmod 755 . && chmod 1777 tmp var/tmp || exit
set --; for name in bin lib lib64; do [ ! -L /$name ] || set -- "$@" $name; done
for name in passwd group nsswitch.conf os-release alternatives ld.so.cache ld.so.conf ld.so.conf.d openmpi pmix \\
  libibverbs.d ssl/certs; do [ ! -e /etc/$name ] || set -- "$@" etc/$name; done
tar -cf - . -C / "$@" """

PROBES = {
    # Whether Docker has a daemon shows in its socket; asking the client costs far more.
    "engines": """if have docker; then
  if [ "$DOCKER_HOST" ] || [ -w /var/run/docker.sock ]; then echo docker
  elif [ -S /var/run/docker.sock ] && sudo -n docker version >/dev/null 2>&1; then echo sudo -n docker; fi
fi
have podman && echo podman; have apptainer && echo apptainer; :""",
    "devices": """for device in /dev/nvidiactl /dev/kfd /dev/dri /dev/infiniband; do
  [ -e $device ] && echo $device
done
ulimit -l unlimited 2>/dev/null; echo "memlock=$(ulimit -Hl)"; [ -w /etc/passwd ] && echo root=yes
grep -E '^Max (open files|processes)' /proc/self/limits""",
    "providers": """for device in /sys/class/infiniband/*; do
  for driver in ionic bnxt_re; do
    [ -e "$device" ] && grep -qs "^DRIVER=${driver%_re}" "$device/device/uevent" || continue
    for folder in /usr/local/lib /usr/lib64 /usr/lib/*-linux-gnu; do
      for file in $folder/lib$driver*.so* $folder/libibverbs/lib$driver*.so*; do [ -e $file ] && echo $file; done
    done
  done
done; :""",
}

# The host's provider, for an image that lacks one. libibverbs takes a whole path as a driver's name.
LEND_PROVIDERS = f"""for library in {INSIDE}/rdma/lib*-rdmav*.so; do
  [ -e "$library" ] || continue
  stem=${{library%-rdmav*}}; driver=${{stem##*/lib}}
  [ ! -e "/etc/libibverbs.d/$driver.driver" ] || continue
  mkdir -p /etc/libibverbs.d /etc/ld.so.conf.d
  echo "driver $stem" >"/etc/libibverbs.d/$driver.driver"
  echo {INSIDE}/rdma >/etc/ld.so.conf.d/clusterkit-rdma.conf
  ! command -v ldconfig >/dev/null || ldconfig
done
"""


@dataclass(frozen=True)
class Engine:
    """One host's container engine."""

    command: tuple[str, ...]
    facts: Facts

    @property
    def name(self) -> str:
        return self.command[-1]

    @property
    def owner(self) -> str:
        return owner(self.facts["system"].pairs.get("user", ""))

    @property
    def home_store(self) -> str:
        return home_store(self.facts)

    def container(self, deployment: str) -> str:
        return f"clusterkit-{self.owner}-{deployment}"

    def _has(self, device: str) -> bool:
        return device in self.facts["devices"].lines

    @property
    def _root(self) -> bool:
        return "root" in self.facts["devices"].pairs

    def enter(self, deployment: str) -> list[str]:
        """The words that run a command inside."""
        if self.name == "apptainer":
            return ["sh", self._launcher(deployment)]
        return [*self.command, "exec", "-i", self.container(deployment)]

    def start_script(self, deployment: str, image: str, settings: Container, stamp: str, guard: str) -> str:
        """Prints created, replaced or unchanged. `guard` runs before a container is replaced."""
        if self.name == "apptainer":
            return self._apptainer_script(deployment, image, settings, stamp)
        engine, name = join(self.command), self.container(deployment)
        reference = quote(_HOST_IMAGE_TAG if image == HOST_IMAGE else image)
        options = self._options(image, settings, stamp)
        spec = digest(options)
        is_host = image == HOST_IMAGE
        identify = f"{engine} image inspect -f '{{{{.Id}}}}' {reference}"
        fetch = f"{_SKELETON}| {engine} import - {reference}" if is_host else f"{engine} pull -q {reference}"
        obtain = f"""image=$({identify} 2>/dev/null) || {{
said=$( ( {fetch} ) 2>&1 ) || {{ echo "$said" >&2; exit 1; }}
{"" if is_host else f"image=$({identify})"}
}}"""
        state = '{{.State.Running}} {{index .Config.Labels "clusterkit.spec"}} ' + "{{.Image}}" * (not is_host)
        clear = f"""if found=$({engine} container inspect -f {quote(state)} {name} 2>/dev/null); then
  [ "$found" != "true {spec} $image" ] || {{ echo unchanged; exit; }}
  {guard}
  {self._remove} {name} >/dev/null; outcome=replaced
fi"""
        # Each call of an engine is slow, and the image `host` never changes.
        steps = f"{clear}\n{obtain}" if is_host else f"{obtain}\n{clear}"
        return f"""set -e; image= outcome=created
{steps}
start() {{
  {engine} run -d --name {name} --label clusterkit.spec={spec} --ulimit "memlock=$1:$1" \\
    -e CLUSTERKIT_IMAGE={HOST_IMAGE if is_host else '"${image#sha256:}"'} \\
    {join(options)} --entrypoint sleep {reference} 2147483647 >/dev/null
}}
{self._start_with_most_memlock(name)}
echo $outcome"""

    def _start_with_most_memlock(self, name: str) -> str:
        limit = self.facts["devices"].pairs.get("memlock", "unlimited")
        if limit == "unlimited":
            return "start -1"
        if self.name == "podman":
            return f"start {int(limit) * 1024}"
        # Docker's daemon may be allowed more than this user is.
        return f"start -1 2>/dev/null || {{ {self._remove} {name} >/dev/null 2>&1 || :; start {int(limit) * 1024}; }}"

    @property
    def _remove(self) -> str:
        return f"{join(self.command)} rm -f"

    def _options(self, image: str, settings: Container, stamp: str) -> list[str]:
        options = ["--init", "--network=host", "--ipc=host", "--uts=host", "--user=0:0", "--stop-signal=KILL"]
        # To lock memory for RDMA, to set NUMA policy, and to read a hung rank's stack.
        options += ["--cap-add=IPC_LOCK", "--cap-add=SYS_NICE", "--cap-add=SYS_PTRACE"]
        options += ["--label", f"{OWNER_LABEL}={self.owner}", "-e", f"CLUSTERKIT_SETTINGS={stamp}"]
        devices = [device for device in ("/dev/kfd", "/dev/infiniband") if self._has(device)] + settings.devices
        devices += ["/dev/dri"] if self._has("/dev/kfd") else []
        if self._has("/dev/nvidiactl"):
            options += ["--gpus=all"] if self.name == "docker" else ["--device=nvidia.com/gpu=all"]
        if self.name == "podman":
            options += ["--security-opt=label=disable"]
            # With any --ulimit, podman forgets its configured ones, and may ask for more than it is allowed.
            for what, most in re.findall(r"Max (open|proc)\D+\d+ +(\d+)", self.facts["devices"].text):
                options.append(f"--ulimit={'nofile' if what == 'open' else 'nproc'}={most}:{most}")
            options += ["--group-add=keep-groups"] if self._has("/dev/kfd") and not self._root else []
        providers = {path.rpartition("/")[2]: path for path in reversed(self.facts["providers"].lines)}
        mounts = [f"clusterkit-{self.owner}:{INSIDE}/store", *self._mounts(image, settings)]
        mounts += [f"{path}:{INSIDE}/rdma/{name}:ro" for name, path in sorted(providers.items())]
        options += [f"--device={device}" for device in devices] + [f"--volume={mount}" for mount in mounts]
        return options + ["--privileged"] * settings.privileged + settings.options

    def _mounts(self, image: str, settings: Container) -> list[str]:
        home = self.facts["system"].pairs.get("home", "~")
        mounts = [re.sub(r"^~(?=[/:]|$)", lambda _: home, mount) for mount in settings.mounts]
        own = [mount if ":" in mount else f"{mount}:{mount}" for mount in mounts]
        taken = {mount.split(":")[1] for mount in own}
        return [mount for mount in _HOST_MOUNTS if image == HOST_IMAGE and mount.split(":")[1] not in taken] + own

    def _launcher(self, deployment: str) -> str:
        hostname = self.facts["system"].pairs.get("hostname", "")
        return f"{self.home_store}/apptainer/{hostname}/{self.container(deployment)}"

    def _apptainer_script(self, deployment: str, image: str, settings: Container, stamp: str) -> str:
        """Apptainer keeps nothing running: a deployment is its image, and a script that enters it."""
        store = self.home_store
        path = image if image.startswith("/") else f"{store}/images/{digest(image)}"
        obtain = f'apptainer pull "$root" {quote(image if "://" in image else f"docker://{image}")} >&2'
        if image.startswith("/"):
            obtain = f"echo there is no image at {quote(image)} >&2; exit 1"
        elif image == HOST_IMAGE:
            obtain = f'mkdir "$root"; ({_SKELETON}| tar -xpf - --no-same-owner -C "$root")'
        words = ["apptainer", "--silent", "exec", f"--bind={store}:{INSIDE}/store"]
        words += ["--no-privs"] * self._root + ["--nv"] * self._has("/dev/nvidiactl")
        words += [f"--bind={mount}" for mount in self._mounts(image, settings)]
        words += [f"--env=CLUSTERKIT_SETTINGS={stamp}", f"--env=CLUSTERKIT_IMAGE={image}", *settings.options, path]
        launcher, text = quote(self._launcher(deployment)), quote(f'exec {join(words)} "$@"')
        return f"""set -e
mkdir -p {quote(store)}/images "$(dirname {launcher})"
if [ ! -e {quote(path)} ]; then
  root={quote(path)}.$(hostname).$$; trap 'rm -rf "$root"' EXIT
  {obtain}
  mv -T "$root" {quote(path)} || [ -e {quote(path)} ]
fi
outcome=created
[ ! -e {launcher} ] || outcome=replaced
[ "$(cat {launcher} 2>/dev/null)" != {text} ] || outcome=unchanged
printf '%s\\n' {text} >{launcher}
echo $outcome"""

    def list_script(self) -> str:
        """Prints the name, image and state of each container of ours, with tabs between."""
        if self.name == "apptainer":
            return f"""for file in {quote(self._launcher(""))}*; do
  [ -e "$file" ] && printf '%s\\t%s\\tready\\n' "${{file##*/}}" "$(grep -o 'IMAGE=[^ ]*' "$file" | cut -c7-)"
done; :"""
        fields = "{{.Names}}\t{{.Image}}\t{{.State}}"
        return join([*self.command, "ps", "-a", "--filter", f"label={OWNER_LABEL}={self.owner}", "--format", fields])

    def remove_script(self, deployment: str) -> str:
        if self.name == "apptainer":
            return f"rm -f {quote(self._launcher(deployment))}"
        return f"{self._remove} {self.container(deployment)}"


def home_store(facts: Facts) -> str:
    return f"{facts['system'].pairs.get('home', '~')}/.cache/clusterkit"


def engines(facts: Facts) -> list[Engine]:
    return [Engine(tuple(line.split()), facts) for line in facts["engines"].lines]


def choose_engine(facts: Facts, wanted: str | None) -> Engine:
    for engine in engines(facts):
        if wanted in (None, engine.name):
            return engine
    raise InputError(
        f"no usable container engine ({wanted or 'Docker, podman or Apptainer'}); "
        "install one, or run on the bare hosts with --no-container"
    )
