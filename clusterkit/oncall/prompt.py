"""A prompt over all hosts that keeps its connections."""

import sys
from collections.abc import Callable
from contextlib import suppress
lazy import readline

import platformdirs

from clusterkit import console
from clusterkit.errors import InputError, Terminated
from clusterkit.hosts.hostfile import parse_hosts
from clusterkit.hosts.names import fold, group
from clusterkit.oncall.execute import Answer, execute, grouped, shell_command
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.host import Host
from clusterkit.secrets import mask

_LONGEST_HISTORY = 1000
HELP = """\
:failed      narrow to the hosts where the last command failed
:odd         narrow to those that differed from the majority
:only HOSTS  narrow to these
:all         all hosts again
:quit        leave (or Ctrl-D). Ctrl-C stops a command."""


class Prompt:
    def __init__(self, cluster: Cluster, command_target: Callable[[Host], Host], timeout: float | None) -> None:
        self._cluster, self._command_target, self._timeout = cluster, command_target, timeout
        self._hosts = cluster.hosts
        self._last: dict[str, Answer] = {}
        self._folder = ""  # the `cd` commands so far

    def loop(self) -> bool:
        """Whether the last command passed everywhere."""
        if not sys.stdin.isatty():
            self._read(lambda: "")
        else:
            history = platformdirs.user_state_path("clusterkit", ensure_exists=True) / "history"
            history.touch(0o600)
            # Not by readline's own functions: where Python has libedit, those have another format.
            for line in history.read_text(errors="replace").splitlines():
                readline.add_history(line)
            console.say(":help lists the prompt's own commands")
            try:
                self._read(lambda: f"{fold(host.name for host in self._hosts)[:40]}> ")
            finally:
                numbers = range(1, readline.get_current_history_length() + 1)[-_LONGEST_HISTORY:]
                lines = "".join(f"{readline.get_history_item(number)}\n" for number in numbers)
                history.write_text(mask(lines), errors="replace")
        return all(answer.ok for answer in self._last.values())

    def _read(self, prompt: Callable[[], str]) -> None:
        with suppress(EOFError):
            while True:
                try:
                    if (line := input(prompt()).strip()) in (":quit", ":q", "exit"):
                        return
                    if line:
                        self._narrow(line) if line.startswith(":") else self._execute(line)
                except InputError as error:
                    console.say(str(error))
                except Terminated:
                    raise
                except KeyboardInterrupt:
                    console.say("")

    def _execute(self, line: str) -> None:
        script = self._folder + shell_command(line)
        self._last = execute(self._cluster, self._hosts, self._command_target, script, self._timeout)
        print("\n".join(grouped(self._last)), flush=True)
        if line.split()[0] == "cd" and len(line.split()) <= 2 and all(answer.ok for answer in self._last.values()):
            self._folder += f"{line} || exit\n"

    def _narrow(self, line: str) -> None:
        word, _, rest = line.partition(" ")
        if word == ":all":
            names = [host.name for host in self._cluster.hosts]
        elif word == ":failed":
            names = [name for name, answer in self._last.items() if not answer.ok]
        elif word == ":odd":
            names = [name for _, alike in group(self._last)[1:] for name in alike]
        elif word == ":only":
            names = [spec.name for spec in parse_hosts(rest, ":only")]
        else:
            raise InputError(HELP)
        chosen = [host for host in self._cluster.hosts if host.name in names]
        self._hosts = chosen or self._hosts
        console.say(f"{'' if chosen else 'no such hosts; still '}on {fold(host.name for host in self._hosts)}")
