import re

import pytest

from clusterkit.plans.model import Case, Expect
from clusterkit.results import expect
from clusterkit.results.causes import causes
from clusterkit.results.judge import judge_file, judge_table, slow_path
from clusterkit.results.log import read_bytes
from clusterkit.results.metrics import table_metrics
from tests.results.samples import FOOTER, header, healthy, row
from tests.support.cli import DATA, needs_data

WARN = "node02:7:9 [0] net.cc:1 NCCL WARN "
VICTIM = "node01: Test NCCL failure a.cu:1 'remote process exited or there was a network error / '\n"
SIGNS = [
    ("ssh-auth", "root@node02: Permission denied (publickey,password).", "node02"),
    ("ssh-unreachable", "ssh: connect to host node02 port 22: Connection refused", "node02"),
    ("mpi-daemon-missing", "bash: line 1: orted: command not found", None),
    ("mpi-not-enough-slots", "There are not enough slots available in the system", None),
    ("mpi-run-as-root", "mpirun has detected an attempt to run as root.", None),
    ("binary-missing", "mpirun was unable to launch the specified application as it\n\nExecutable: x\nNode: node02", "node02"),
    ("library-missing", "x: error while loading shared libraries: libnccl.so.2: cannot open shared object file", None),
    ("preload-failed", "ERROR: ld.so: object 'x.so' from LD_PRELOAD cannot be preloaded (no): ignored.", None),
    ("pmix-init", "*** An error occurred in MPI_Init", None),
    ("mpi-wrong-interface", "[1] [node02:3 :0] ucp.c:1 UCX  ERROR no transport: Destination is unreachable", None),
    ("build-unsupported-arch", "nvcc fatal   : Unsupported gpu architecture 'compute_35'", None),
    ("build-missing-header", "common.h:15:10: fatal error: mpi.h: No such file or directory", None),
    ("no-kernel-image", WARN + "Cuda failure 'invalid device function'", "node02"),
    ("driver-too-old", "node02: Test CUDA failure a.cu:1 'CUDA driver version is insufficient for CUDA runtime version'", "node02"),
    ("gpu-driver-unavailable", WARN + "Failed to open libnvidia-ml.so.1", "node02"),
    ("fabric-manager", "node02: Test CUDA failure a.cu:1 'system not yet initialized'", "node02"),
    ("nvls-setup", "node02:7:9 [0] transport/nvls.cc:9 NCCL WARN Cuda failure 1 'invalid argument'", "node02"),
    ("imex-not-ready", WARN + "MNNVL (cliqueSize 8) is available but not working on this system", "node02"),
    ("too-many-ranks", "node02: Test CUDA failure a.cu:1 'invalid device ordinal'", "node02"),
    ("duplicate-gpu", WARN + "Multiple Ranks are using the same GPU", "node02"),
    ("gpu-busy", "node02: Test CUDA failure a.cu:1 'CUDA-capable device(s) is/are busy or unavailable'", "node02"),
    ("gpu-out-of-memory", "node02: Test CUDA failure a.cu:1 'out of memory'", "node02"),
    ("gpu-xid", WARN + "Cuda failure 'uncorrectable NVLink error detected during the execution'", "node02"),
    ("illegal-memory-access", "node02: Test CUDA failure a.cu:1 'an illegal memory access was encountered'", "node02"),
    ("rocm-runtime-setting", WARN + "hipIpcGetMemHandle failed : invalid argument", "node02"),
    ("memlock", WARN + "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory", "node02"),
    ("shm-too-small", WARN + "posix_fallocate failed: No space left on device", "node02"),
    ("version-mismatch", WARN + "Message truncated : received 1024 bytes instead of 256", None),
    ("socket-no-interface", WARN + "Bootstrap : no socket interface found", "node02"),
    ("socket-connect", WARN + "socketStartConnect: Connect to 192.0.2.1<4000> failed : No route to host", None),
    ("transport-mismatch", WARN + "socketFinalizeAccept: wrong type 4 != 3", None),
    ("net-plugin-missing", WARN + "Error: network IB not found.", "node02"),
    ("ib-gid-index", WARN + "Call to ibv_modify_qp failed with error Invalid argument", "node02"),
    ("ib-qp-timeout", WARN + "Call to ibv_modify_qp failed with 110 Connection timed out", None),
    ("ib-retry-exceeded", WARN + "NET/IB: Got completion from peer 192.0.2.1<1> with status=IBV_WC_RETRY_EXC_ERR(12)", None),
    ("ib-protection-acs", WARN + "NET/IB : Got completion with error 4, opcode 0, len 0, vendor err 81", "node02"),
    ("memory-registration", WARN + "Call to ibv_reg_mr_iova2 failed with error Bad address", "node02"),
    ("memory-registration", WARN + "Call to ibv_reg_dmabuf_mr failed with error Invalid argument", "node02"),
    ("ib-async-error", WARN + "NET/IB : mlx5_0:1 async fatal event on QP (0x1): local access violation", "node02"),
    ("ib-remote-access", WARN + "NET/IB: Got completion from peer 192.0.2.1<1> with status=10 opcode=0", None),
    ("ib-flushed", WARN + "NET/IB: Got completion from peer 192.0.2.1<1> with status=5 opcode=0", None),
    ("no-algorithm", WARN + "Error : no algorithm/protocol available for function AllReduce", None),
    ("mpi-conflicting-settings", "Two mutually-exclusive MCA variables were specified.", None),
    ("rdma-provider-abi", "libibverbs: Warning: couldn't load driver 'libionic-rdmav34.so'\n" + WARN + "Error: network IB not found.", None),
]  # fmt: skip
NOISE = """node01:1:1 [0] NCCL INFO NET/Plugin: Plugin load returned 2 : libnccl-net.so: cannot open shared object file
node01:1:1 [0] NCCL INFO connect to 192.0.2.1<1> returned Connection refused, retrying
WARNING: There was an error initializing an OpenFabrics device.
Warning: Permanently added 'node02' (ED25519) to the list of known hosts.
node01:1:1 [0] init.cc:1 NCCL WARN NUMA auto balancing enabled which can lead to variability
node01:1:1 [0] init.cc:1 NCCL WARN Missing "iommu=pt" from kernel command line
# Errors with asterisks indicate errors that have exceeded the maximum threshold.
"""


def judge(text):
    finding = judge_file(read_bytes(text.encode()))[0]
    return finding and (finding.cause, finding.host)


@pytest.mark.parametrize(("cause", "line", "host"), SIGNS, ids=[sign[0] for sign in SIGNS])
def test_each_sign_names_its_cause(cause, line, host):
    assert judge(f"{NOISE}{line}\n") == (cause, host)


@needs_data
def test_every_documented_cause_is_a_rule():
    documented = re.findall(r"(?m)^\| `([a-z-]+)` \|", (DATA.parent / "reference/failures.md").read_text())
    assert len(documented) > 40
    assert set(documented) <= causes().keys()


def test_healthy_noise_triggers_nothing():
    assert judge(NOISE + healthy()) is None


def test_the_culprit_is_told_from_its_victims():
    assert judge(header() + VICTIM + WARN + "Call to ibv_reg_mr failed\n") == ("memlock", "node02")
    assert judge(header() + VICTIM) == ("remote-peer-lost", None)
    killed = "mpirun noticed that process rank 1 with PID 0 on node node02 exited on signal 9 (Killed).\n"
    assert judge(header() + VICTIM + killed) == ("remote-peer-lost", "node02")
    everywhere = "".join(f"node0{n}: Test CUDA failure a.cu:1 'out of memory'\n" for n in (1, 2))
    assert judge(header() + everywhere) == ("gpu-out-of-memory", None)


def test_the_host_with_another_transport_is_blamed():
    networks = "".join(
        f"node0{n}:1:1 [0] NCCL INFO Using network {net}\n" for n, net in enumerate(["IB", "Socket", "IB"])
    )
    assert judge(header() + networks + WARN + "socketFinalizeAccept: wrong type 4 != 3\n") == (
        "transport-mismatch",
        "node01",
    )


def test_with_no_evidence_there_is_no_guess():
    assert judge(header() + "node01: Test NCCL failure a.cu:1 'unhandled system error'\n") == ("unclassified", "node01")
    everywhere = "".join(f"node0{n}: Test NCCL failure a.cu:1 'unhandled system error'\n" for n in (1, 2))
    assert judge(header() + everywhere) == ("unclassified", None)
    assert judge(header() + row(1024)) == ("hang", None)
    assert judge(NOISE + header() + row(1024)) == ("rocm-iommu", "node01")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("n:1:1 [0] NCCL INFO Using network Socket\n", "socket-fallback"),
        ("libibverbs: Warning: Driver ionic does not support the kernel ABI\nn:1:1 [0] NCCL INFO Using network Socket\n", "rdma-provider-abi"),
        ("n:1:1 [0] NCCL INFO Channel 00 : 0 -> 1 [send] via NET/IB/0\n", "gdr-disabled"),
        ("n:1:1 [0] NCCL INFO Channel 00 : 0 -> 1 [send] via NET/ROCM-IB/0\n", "gdr-disabled"),
        ("n:1:1 [0] NCCL INFO Using network Socket\nn:1:1 [0] NCCL INFO Channel 00 : 0 -> 1 via P2P/MNNVL\n", None),
        ("n:1:1 [0] NCCL INFO GPU Direct RDMA Disabled for HCA 9\nn:1:1 [0] NCCL INFO via NET/IB/0/GDRDMA\n", None),
    ],
)  # fmt: skip
def test_silent_fallbacks_are_seen(lines, cause):
    finding = slow_path(read_bytes((lines + healthy()).encode())[0])
    assert (finding and finding.cause) == cause


CASE = Case(suite="s", name="c", binary="all_reduce_perf", args=["-b", "1K", "-e", "4K", "-f2"], nodes=2, ranks=2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (healthy(), None),
        ("USAGE: all_reduce_perf\n", "incomplete-results"),
        (header() + row(1024) + row(2048) + FOOTER, "incomplete-results"),
        (header() + "# Reducing maxBytes to 3000 due to memory limitation\n" + row(1024) + row(2048) + FOOTER, None),
        (healthy().replace(row(2048), row(2048, wrong=3)), "wrong-results"),
        (healthy().replace("0 OK", "2 FAILED"), "wrong-results"),
        (healthy(["node01"]) + healthy(["node02"]), "ranks-run-alone"),
        (healthy(["node01", "node01"]), "wrong-placement"),
        (healthy(["node01", "node09"]), "wrong-placement"),
        (healthy(["node01", "node02", "node02"]), "wrong-placement"),
    ],
)
def test_exit_status_0_is_not_enough(text, cause):
    finding = judge_table(read_bytes(text.encode()), CASE, ["node01.example.invalid", "node02"])
    assert (finding and finding.cause) == cause


@pytest.mark.parametrize(
    ("wanted", "causes"),
    [
        (Expect(min_busbw=3, min_busbw_at={"2K": 3}, max_latency_us=10), []),
        (Expect(min_busbw=3.1), ["low-bandwidth"]),
        (Expect(min_busbw_at={"2K": 4, "1G": 1}), ["low-bandwidth", "missed-expectation"]),
        (Expect(max_latency_us=9), ["low-bandwidth"]),
    ],
)
def test_speed_is_held_to_the_plan(wanted, causes):
    rows = read_bytes(healthy().encode())[0].rows
    assert [finding.cause for finding in expect.missed_speed(wanted, table_metrics(rows), rows)] == causes


def test_port_counters_tell_the_transport_when_the_log_does_not():
    output = read_bytes(healthy().encode())[0]
    busy, idle = {"port_xmit_data": 10**9}, {"port_xmit_data": 72}
    assert expect.transport(output, {"a": busy, "b": busy}) == "rdma"
    assert expect.transport(output, {"a": idle, "b": idle}) == "tcp"
    assert expect.transport(output, {"a": {}, "b": {}}) == "unverified"


def test_a_test_of_the_device_api_that_fails_names_virtual_memory():
    warning = WARN + "cuMem support requires ROCm >= 7.12 or the 7.0.2.x backport (found 70051831)\n"
    assert judge(header() + warning + "node01: Test NCCL failure a.cu:1 'invalid usage'\n")[0] == "no-virtual-memory"


def test_idle_rdma_ports_are_no_fallback_where_nvlink_joins_the_hosts():
    output, idle = read_bytes(healthy().encode())[0], {"a": {"port_xmit_data": 0}}
    assert (expect.transport(output, idle, within_nvlink=True), expect.transport(output, idle)) == ("nvlink", "tcp")
