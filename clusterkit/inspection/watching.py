"""Watch a job's ranks and their hosts for a few seconds."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from clusterkit.errors import HostError, HostLost
from clusterkit.facts import gpus, kernel_log
from clusterkit.facts.probe import WEDGED, Facts, Reading, gather_side_by_side, in_turn
from clusterkit.inspection import ras, stacks
from clusterkit.inspection.processes import TICKS_A_SECOND, parse_stats
from clusterkit.inspection.py_spy import py_spy_on
from clusterkit.inspection.ranks import FoundJob, Rank
from clusterkit.inspection.snapshot import Snapshot, WatchedHost, WatchedRank
from clusterkit.remote.fanout import fan_out
from clusterkit.remote.host import Host
from clusterkit.remote.quoting import quote
from clusterkit.scripts import script

_SAMPLES_A_SECOND = 20
_SPARE_SECONDS = 8
_GPU_TOOL_LIMIT = 5
_RECENT_SECONDS = 3600
_DENIED = re.compile(r"(?i)permission denied|not permitted")
_NO_PERMISSION = "no permission; try --sudo"


def watch(hosts: Sequence[Host], job: FoundJob, seconds: int, errors: Mapping[str, HostError]) -> Snapshot:
    snapshot = Snapshot(job, seconds, errors=dict(errors))
    ranks_on: dict[str, list[Rank]] = defaultdict(list)
    for rank in job.ranks:
        ranks_on[rank.process.host].append(rank)
    asked_for_ras = list(ranks_on)[:2]  # two, in case the first is the one that is stuck
    found = py_spy_on([host for host in hosts if any(rank.process.is_python for rank in ranks_on[host.name])])
    for name, error in found.errors.items():
        snapshot.could_not_read(name, f"Python stacks: {error}")
    snapshot.errors |= {name: error for name, error in found.errors.items() if isinstance(error, HostLost)}

    def look(host: Host) -> Facts:
        probes = _probes(ranks_on[host.name], seconds, found.values.get(host.name))
        if host.name in asked_for_ras:
            probes["ras"] = ras.probe(ranks_on[host.name][0].process, seconds)
        limits = dict.fromkeys(gpus.USE_PROBES, _GPU_TOOL_LIMIT)
        return gather_side_by_side(host, probes, seconds + _SPARE_SECONDS, **limits)

    seen = fan_out([host for host in hosts if host.name not in snapshot.errors], look)
    snapshot.errors |= seen.errors
    ages = (kernel_log.uptime(facts) - r.process.stat.started for n, facts in seen.values.items() for r in ranks_on[n])
    age = min(max(ages, default=0), _RECENT_SECONDS)
    for name, facts in seen.values.items():
        snapshot.hosts[name] = _read_host(snapshot, name, facts, age)
        watched = (_read_rank(snapshot, rank, facts, found.values.get(name)) for rank in ranks_on[name])
        snapshot.ranks += filter(None, watched)
    snapshot.ranks.sort(key=lambda rank: rank.number or 0)
    snapshot.ras = max((ras.reports(facts["ras"].text) for facts in seen.values.values()), key=len, default=[])
    for process in (*job.unreadable, *(rank.process for rank in job.ranks if rank.process.command)):
        if not process.is_readable:
            snapshot.could_not_read(process.host, f"the numbers and stacks of another user's ranks: {_NO_PERMISSION}")
    return snapshot


def _probes(ranks: Sequence[Rank], seconds: int, py_spy: str | None) -> dict[str, str]:
    if not ranks:
        return {"events": in_turn(kernel_log.EVENT_PROBES)}
    pids = [str(rank.process.pid) for rank in ranks]
    counters = script(Path(__file__).with_name("counters.sh"), pids)
    over_time = in_turn({"before": counters, **kernel_log.EVENT_PROBES, "after": f"sleep {seconds}\n{counters}"})
    probes = {"over_time": over_time, **gpus.USE_PROBES}
    if py_spy:
        # py-spy takes a number of samples at random times, which can last much longer than it is told.
        record = f"timeout -s INT -k 5 {seconds + 1} {quote(py_spy)} record --duration {seconds}"
        record += f" --rate {_SAMPLES_A_SECOND} --nonblocking --idle --threads --format raw -o /dev/stdout"
        pythons = [rank.process.pid for rank in ranks if rank.process.is_python]
        probes |= {f"python_{pid}": f"{record} -p {pid}" for pid in pythons}
    return probes


def _read_host(snapshot: Snapshot, name: str, facts: Facts, age: float) -> WatchedHost:
    """`age` is how far back a kernel event may be."""
    if _DENIED.search(facts["kernel_log"].text.partition("\n")[0]):
        snapshot.could_not_read(name, f"the kernel log: {_NO_PERMISSION}")
    if any(facts[probe].status == WEDGED for probe in gpus.USE_PROBES):
        snapshot.could_not_read(name, "GPU use: the driver does not answer")
    sent = _bytes_sent(facts["after"].text) - _bytes_sent(facts["before"].text)
    events = kernel_log.lines(facts, since=kernel_log.uptime(facts) - age)
    return WatchedHost(max(sent, 0) / snapshot.seconds, gpus.use(facts), events)


def _bytes_sent(counters: str) -> int:
    by_interface = re.findall(r"(?m)^ *[^\s:/]+: *(?:\d+ +){8}(\d+)", counters)
    words_by_rdma_port = re.findall(r"(?m)/port_xmit_data:(\d+)$", counters)
    return sum(map(int, by_interface)) + 4 * sum(map(int, words_by_rdma_port))


def _read_rank(snapshot: Snapshot, rank: Rank, facts: Facts, py_spy: str | None) -> WatchedRank | None:
    """Return None for one that has ended meanwhile."""
    host, pid = rank.process.host, rank.process.pid
    both = f"{facts['before'].text}\n{facts['after'].text}"
    own = "\n".join(re.findall(rf"(?m)^{pid}/task/{pid}/\w+:(.*)", both))

    def rise(counter: str) -> int:
        values = re.findall(rf"(?m)^{counter}:\s+(\d+)", own)
        return int(values[-1]) - int(values[0]) if values else 0

    stats = parse_stats(own)
    if len(stats) < 2 or stats[1].state == "Z":
        return None
    before, after = stats
    record = facts[f"python_{pid}"]
    samples = stacks.python_samples(record.text)
    if record.text and not samples:
        snapshot.could_not_read(host, f"Python stacks: {why_unread(record)}")
    inner_pid = re.search(r"(?m)^NSpid:.*\s(\d+)$", own)
    return WatchedRank(
        host=host,
        pid=pid,
        number=rank.number,
        state=after.state if after.state == before.state else "R",
        inner_pid=int(inner_pid[1]) if inner_pid else pid,
        kernel_calls=tuple(re.findall(rf"(?m)^{pid}/task/{pid}/wchan:([a-z_].*)", both)),
        cpu_share=(after.cpu_ticks - before.cpu_ticks) / TICKS_A_SECOND / snapshot.seconds,
        wakeups=rise("voluntary_ctxt_switches"),
        bytes_written=rise("wchar"),
        is_python=rank.process.is_python,
        samples=samples,
        py_spy=py_spy if samples else None,
    )


def why_unread(reading: Reading) -> str:
    if _DENIED.search(reading.text):
        return _NO_PERMISSION
    lines = [line for line in reading.text.splitlines() if line and not line.startswith("py-spy>")]
    return "it took too long" if reading.status == WEDGED or not lines else re.sub(r"\b\d{3,}\b", "N", lines[0])[:200]
