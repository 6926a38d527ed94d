from pathlib import Path

from benchmarks.common import (
    CKIT,
    DISCONNECT,
    LAB,
    benchmark,
    figure,
    inside,
    lab_up,
    seconds,
    seconds_and_megabytes,
    shell,
    ssh_config,
    write_plan,
)
from clusterkit.lab import faults

USUAL_LIMIT = "ulimit -Sn 1024;"


@benchmark
def many_hosts():
    """250 lab nodes, and 1,024 hosts (four addresses on each of 256 nodes), from a limit of 1,024 open files"""
    addresses = lab_up(256)
    names = list(addresses)
    known = (LAB.folder / "known_hosts").read_text().split(maxsplit=1)[1].splitlines()[0]
    Path("known").write_text(f"* {known}\n")
    spare = [
        f"{ip.rsplit('.', 2)[0]}.{int(addresses['node01'].split('.')[2]) + n // 256}.{n % 256}"
        for ip in [addresses["node01"]]
        for n in range(257, 1022)
    ]
    for index, name in enumerate(names):
        inside(name, "\n".join(f"ip address add {ip}/32 dev eth0" for ip in spare[index::256]) or ":")
    hosts = [*addresses.values(), *spare, *names[:3]]
    config = f"--ssh-config {ssh_config('config', f'UserKnownHostsFile {Path.cwd()}/known')}"

    def on(count, task):
        Path("hosts").write_text("\n".join(hosts[:count]))
        shell(DISCONNECT)
        return seconds(f"{USUAL_LIMIT} {CKIT} {task} --hosts hosts {config}")

    for task in ("exec hostname", "doctor"):
        base = on(128, task) / 128
        for count in (250, 1024):
            taken = on(count, task)
            figure(
                f"{task} on {count}: {taken:.1f} s; a host, against at 128",
                taken / count / base,
                "x",
                1.5,
            )


@benchmark
def many_nodes():
    """a case on 250 lab nodes, and exec with 5% of them dead or frozen"""
    names = list(lab_up(250))
    case = "run --binary all_reduce_perf --args '-b 1K -e 1K -n 1'"
    taken, megabytes = seconds_and_megabytes(f"{USUAL_LIMIT} {CKIT} {case}")
    figure(f"a build and one all-reduce, in {megabytes:.0f} MB", taken, "s")
    shell(DISCONNECT)
    usual = seconds(f"{CKIT} exec hostname")
    shell(DISCONNECT)
    for index, name in enumerate(names[5::20]):
        faults.inject(LAB, "freeze" if index % 2 else "down", [name])
    figure("exec is longer by", seconds(f"{CKIT} exec hostname", status=2, pause=2) - usual, "s", 10)


@benchmark
def many_cases():
    """500 two-node cases, and a host that prints 2 GB"""
    lab_up(4)
    plan = write_plan([{"name": f"c{number}", "binary": "true"} for number in range(500)], nodes=2)
    taken, megabytes = seconds_and_megabytes(f"{CKIT} run {plan}")
    figure(f"the run, in {megabytes:.0f} MB", taken, "s")
    left = shell(f"{DISCONNECT}; {' '.join(LAB.enter('node01'))} sh -c 'ps -e --no-headers | wc -l'")
    figure("processes left on a node, whose own are six", int(left.split()[-1]), "", 6)
    taken, megabytes = seconds_and_megabytes(
        f"{CKIT} exec 'head -c 2000000000 /dev/zero | tr \"\\0\" x' --exclude 'node[02-04]'"
    )
    figure(f"2 GB of output, in {taken:.0f} s", megabytes, "MB", 500)
    figure("status", seconds(f"{CKIT} status", 3), "s")
