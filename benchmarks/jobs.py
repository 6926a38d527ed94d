from pathlib import Path
from statistics import median

from benchmarks.common import (
    CHECKOUT,
    CKIT,
    DISCONNECT,
    END_MASTERS,
    INVOKE,
    LAB,
    benchmark,
    by_turns,
    figure,
    inside,
    lab_up,
    nodes_alone,
    seconds,
    shell,
    ssh_config,
    through_bastion,
    through_delay,
    tuned_ssh,
    versus,
    write_plan,
)

SOURCE = CHECKOUT / "clusterkit/build/native/cpu-tests"
ARGS = "-b 1K -e 64K -f 8 -w 1 -n 2"
MPIRUN = "mpirun --allow-run-as-root --bind-to none --mca pml ob1 --mca btl self,vader,tcp --mca coll basic,libnbc,self,tuned --mca mpi_yield_when_idle 1 --mca btl_tcp_if_include eth0 --mca oob_tcp_if_include eth0"
MPI_SETTINGS = ("HWLOC_COMPONENTS=no_os,stop", "HWLOC_PLUGINS_PATH=/dev/null", "PMIX_MCA_gds=hash")  # as ours


def let_nodes_log_in(names):
    """mpirun over ssh needs a key on the nodes. clusterkit does not."""
    key, known = ((LAB.folder / name).read_text() for name in ("id_ed25519", "known_hosts"))
    for name in names:
        inside(name, f"mkdir -p ~/.ssh; cd ~/.ssh; umask 077; echo '{key}' >id_ed25519; echo '{known}' >known_hosts")
        inside(name, f"echo '{tuned_ssh('/root/.ssh')}' >~/.ssh/config")


@benchmark
def launch():
    """five cases on 32 hosts, logins included"""
    names = list(lab_up(32))
    let_nodes_log_in(names[:1])
    plan = write_plan([{"name": f"c{number}", "binary": "hostname"} for number in range(5)], nodes=32)
    head = f"{' '.join(LAB.enter('node01'))} env HOME=/root"
    mpirun = f"{head} {MPIRUN} --mca plm_rsh_no_tree_spawn 1 -H {','.join(names)} hostname\n"
    cold = f"{CKIT} disconnect; {head} sh -c 'cd ~/.ssh; {END_MASTERS}'"
    versus("mpirun over ssh, with ControlMaster", *by_turns([f"{CKIT} run {plan}", mpirun * 5], 3, cold))


HOST_CONTAINER = """root=$(mktemp -d); mkdir -p $root/usr $root/etc $root/tmp; cp -P /bin /lib /lib64 $root
cp -RP /etc/passwd /etc/alternatives /etc/openmpi /etc/ld.so.cache $root/etc; tar -C $root -c . | podman import - localhost/peer
podman run $options -v /usr:/usr:ro localhost/peer sleep infinity"""


def peer_script(names, config, make_container=HOST_CONTAINER, cases=10):
    """The same work by hand, and tuned: it builds once, skips what is done, and keeps its logins."""
    config = ssh_config("tuned", f"{tuned_ssh(Path.cwd())}\nInclude {config}")
    ssh, every = f"ssh -F {config} node01", f"-t 0 -p 128 -h {LAB.hostfile} -x '-F {config}'"
    settings = " ".join(f"-e {setting}" for setting in MPI_SETTINGS)
    Path("deploy.sh").write_text(f"""podman container exists peer && exit
set -e; mkdir -p /root/work/logs
printf '#!/bin/bash\\nhost=$1; shift; exec ssh $host podman exec peer sh -c "$(printf %%q "$*")"\\n' >/root/work/agent; chmod +x /root/work/agent
options='-d --name peer --net host --ipc host --uts host {settings} -v /root:/root'
{make_container}""")
    run = f"podman exec peer prlimit --nofile=1280: {MPIRUN} --mca plm_rsh_agent /root/work/agent --mca plm_rsh_no_tree_spawn 1 -H {','.join(names)}"
    return f"""parallel-ssh {every} -I sh <deploy.sh
if [ ! -e all_reduce_perf ]; then
  scp -F {config} {SOURCE}/cpu_perf.c node01:work/
  {ssh} podman exec peer mpicc -O2 -o /root/work/all_reduce_perf /root/work/cpu_perf.c
  scp -F {config} node01:work/all_reduce_perf .; parallel-scp {every} all_reduce_perf /root/work/
fi
for case in $(seq {cases}); do {ssh} {run} /root/work/all_reduce_perf {ARGS} >case$case.log; grep -q '0 OK' case$case.log; done
parallel-slurp {every} -r -L logs /root/work/logs ."""


def whole_job_against_script(way_in):
    """Three rounds, each on a new lab. `way_in` prepares the way there, and returns its ssh config."""
    cases = [{"name": f"c{number}", "binary": "all_reduce_perf"} for number in range(10)]
    plan = write_plan(cases, container="host", build={"cpu-tests": {}}, nodes="all", args=ARGS)
    rounds = []
    for _ in range(3):
        addresses = lab_up(16)
        config = way_in(addresses)
        let_nodes_log_in(["node01"])
        ours, theirs = f"{INVOKE} deploy build run {plan} --ssh-config {config}", peer_script(list(addresses), config)
        shell(f"rm -rf all_reduce_perf cache; {DISCONNECT}")
        rounds.append([seconds(script, pause=1) for script in (ours, theirs, ours, theirs)])
    times = [median(each) for each in zip(*rounds, strict=True)]
    versus("pssh and mpirun script, cold", *times[:2], 2)
    versus("pssh and mpirun script, warm", *times[2:], 3)
    nodes_alone(ours)
    way_in(lab_up(16))
    shell(f"rm -rf cache; {DISCONNECT}")
    nodes_alone(ours)
    return plan


@benchmark
def whole_job():
    """deploy, build, ten cases and collection on 16 nodes, in containers"""
    plan = whole_job_against_script(lambda _: LAB.ssh_config)
    figure("a warm build alone", seconds(f"{INVOKE} build {plan}", 3, pause=1), "s", 2)


@benchmark
def whole_job_far():
    """the same through a bastion, and with a 50 ms round trip"""
    print(" through a bastion")
    whole_job_against_script(through_bastion)
    print(" 50 ms away")
    whole_job_against_script(through_delay)


@benchmark
def spread():
    """an incompressible 100 MB build to 16 nodes over 200 Mb/s links"""
    lab_up(16, "200mbit")
    Path("source").mkdir()
    Path("source/note").write_text("only random bytes are built")
    plan = write_plan(
        [{"binary": "true"}],
        build={"big": {"source": "source", "script": 'head -c 100000000 /dev/urandom >"$OUT/big"'}},
    )
    shell(f"head -c 100000000 /dev/urandom >big; {CKIT} build {plan} --exclude 'node[02-16]'")
    theirs = seconds(f"parallel-scp -t 0 -h {LAB.hostfile} -x '-F {LAB.ssh_config}' big /tmp/")
    versus("parallel-scp", seconds(f"{CKIT} build {plan}"), theirs, 3)


DEBUG_LOG = """awk 'BEGIN { srand(); while (size < 20000000) {
  line = sprintf("node:%d:%d [%d] NCCL INFO AllReduce: opCount %x sendbuff 0x7f%010x recvbuff 0x7f%010x count %d datatype 7 op 0 root 0 comm 0x55c9b558e7c0 [nranks=256] stream 0x55d3e5475a60", 4100, 4163, rand() * 8, n++, int(rand() * 64) * 2097152, int(rand() * 64) * 2097152, 2 ^ int(rand() * 28))
  size += length(line) + 1; print line } }' >/tmp/debug.log"""


@benchmark
def collect():
    """20 MB of debug logs from each of 32 hosts over 200 Mb/s links"""
    lab_up(32, "200mbit")
    Path("make.sh").write_text(DEBUG_LOG)
    shell(f"{CKIT} exec make.sh --script")
    slurp = f"parallel-slurp -t 0 -h {LAB.hostfile} -x '-F {LAB.ssh_config}' -L logs /tmp/debug.log debug.log"
    times = by_turns([f"{CKIT} get /tmp/debug.log logs", slurp], 5, before=f"{DISCONNECT}; rm -rf logs")
    versus("parallel-slurp", *times, 4)
    packed = int(shell(f"{' '.join(LAB.enter('node01'))} sh -ec 'zstd -1 /tmp/debug.log; wc -c </tmp/debug.log.zst'"))
    figure("the link alone, for the compressed logs", 32 * packed * 8 / 200e6, "s")


@benchmark
def side_by_side():
    """16 two-node cases of 3 s on 8 nodes"""
    lab_up(8)
    plan = write_plan([{"name": f"c{number}", "binary": "sleep", "args": "3"} for number in range(16)], nodes=2)
    versus("one by one", seconds(f"{CKIT} run {plan}"), seconds(f"{CKIT} run {plan} --serial"), 3)


@benchmark
def overlap():
    """a library that takes 20 s and tests that take 8 s (the test suite's small projects, slowed)"""
    lab_up(2)
    projects = CHECKOUT / "tests/projects"
    library = {"nccl": {"source": str(projects / "nccl"), "flags": ["DELAY=20"]}}
    tests = {"nccl-tests": {"source": str(projects / "nccl-tests"), "flags": ["DELAY=8"]}}
    times = []
    for builds in (library, library | tests):
        shell(f"{CKIT} exec 'rm -rf ~/.cache'; rm -rf cache")
        times.append(seconds(f"{CKIT} build --arch 90 {write_plan([{'binary': 'all_reduce_perf'}], build=builds)}"))
    figure("both, over the library alone", 100 * (times[1] / times[0] - 1), "%", 10)
