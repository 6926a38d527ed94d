"""Other tools' output, in the forms that their sources and documents give."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusterkit.results import tools
from clusterkit.results.explain import KnownFacts, explain
from tests.support.cli import DATA, needs_data, sh, write_plan

RULE = "-" * 87
PERFTEST = f"""{RULE}
                    RDMA_Write BW Test
 Dual-port       : OFF\t\tDevice         : mlx5_3
{RULE}
 #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]
 4096       5000             9000.00            8000.00\t\t   2.048000
 65536      5000             23900.00           23841.86\t\t   0.381470
{RULE}
"""
LATENCY = f""" #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   99% percentile[usec]
 2       1000          1.10           4.20         1.15     \t       1.17        \t0.05   \t\t1.30
{RULE}
"""
GPU_CHECK = "clusterkit's GPU check, on 2 GPUs\n" + "".join(
    f"GPU {gpu} is at 0000:0{gpu}:00.0\nGPU {gpu} matmul: 64{gpu}.9 TFLOP/s, 0 wrong\nGPU {gpu} memory: 4270.3 GB/s, 0 wrong\n"
    f"GPU {gpu} host-to-gpu: 55.5 GB/s, 0 wrong\nGPU {gpu} gpu-to-host: 55.3 GB/s, 0 wrong\n"
    for gpu in range(2)
)
NVBANDWIDTH = """nvbandwidth Version: v0.8
Device 0: NVIDIA H100 80GB HBM3 (00000000:19:00)

Running host_to_device_memcpy_ce.
memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)
           0         1
 0     55.10     54.90

SUM host_to_device_memcpy_ce 110.00

Waived:
Running device_to_device_latency_sm.
Device to Device Latency SM GPU(row) <-> GPU(column) (ns)
           0         1
 0       N/A    810.00
 1    820.00       N/A

SUM device_to_device_latency_sm 1630.00
"""


def dcgm(*rows):
    border = f"+{'-' * 27}+{'-' * 48}+\n"
    lines = (
        f"| {label:26}| {cell:47}|\n" for label, cell in [("Diagnostic", "Result"), ("DCGM Version", "3.3.1"), *rows]
    )
    return f"Successfully ran diagnostic for group.\n{border}{''.join(lines)}{border}"


def report(**changes):
    half = {"time": 50.0, "alg_bw": 20.0, "bus_bw": 20.0, "nwrong": 0.0}
    row = {"size": 1024, "count": 256, "type": "float", "redop": "sum", "root": "    -1", "out_of_place": half}
    config = {"ngpus": 2, "minimum_bytes": 1024, "maximum_bytes": changes.pop("last", 1024), "step_factor": 2}
    whole = {
        "args": ["./build/all_reduce_perf"],
        "nccl_version": 22803,
        "config": config | {"devices": [{"rank": 0, "hostname": "a", "device_info": "NVIDIA H100"}]},
        "results": [row | {"in_place": half | changes.pop("half", {})}],
        "out_of_bounds": {"count": 0, "okay": "true"},
        "average_bus_bandwidth": {"bandwidth": 20.0, "okay": "unchecked"},
        "errors": [""],
    }
    return json.dumps(whole | changes)


def explained(text):
    Path("log").write_bytes(text.encode())
    (found,) = explain("log", KnownFacts())
    return found


@pytest.mark.parametrize("dress", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("text", "figures"),
    [
        (PERFTEST, ["bandwidth of mlx5_3 200 Gb/s"]),
        (LATENCY, ["latency 1.15 us"]),
        (
            NVBANDWIDTH,
            [
                "host_to_device_memcpy_ce of GPU 0 55.1 GB/s",
                "host_to_device_memcpy_ce of GPU 1 54.9 GB/s",
                "device_to_device_latency_sm of GPU 0 with GPU 1 810 ns",
                "device_to_device_latency_sm of GPU 1 with GPU 0 820 ns",
            ],
        ),
        (dcgm(("Denylist", "Pass"), ("PCIe", "Pass - All")), []),
        (report(), []),
    ],
)
def test_a_good_result_passes_with_its_figures(text, figures, dress):
    found = explained(dress(text))
    assert (found.status, list(map(str, found.metrics))) == ("pass", figures)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PERFTEST.removesuffix(f"{RULE}\n"), "incomplete-results"),
        (PERFTEST + PERFTEST.partition(" #bytes")[0], "incomplete-results"),
        (PERFTEST + " Failed to exchange data between server and clients\n", "incomplete-results"),
        (PERFTEST.replace("23841.86", "nan"), "impossible-results"),
        (PERFTEST + " Failed status 12: wr_id 0 syndrom 0x81\n", "ib-retry-exceeded"),
        (NVBANDWIDTH + "Running all_to_host_memcpy_ce.\n", "incomplete-results"),
        (NVBANDWIDTH.replace("54.90", ""), "incomplete-results"),
        (NVBANDWIDTH.replace("54.90", "0.00"), "impossible-results"),
        (NVBANDWIDTH + "Segmentation fault\n", "rank-crashed"),
        (dcgm(("Denylist", "Skip")), "incomplete-results"),
        (dcgm(("Denylist", "Pass")).rstrip("+-\n"), "incomplete-results"),
        (report(half={"nwrong": 3.0}), "wrong-results"),
        (report(half={"bus_bw": "nan"}), "impossible-results"),
        (report(out_of_bounds={"count": 0, "okay": "false"}), "wrong-results"),
        (report(average_bus_bandwidth={"bandwidth": 20.0, "okay": "false"}), "low-bandwidth"),
        (GPU_CHECK.replace("641.9 TFLOP/s, 0", "641.9 TFLOP/s, 10"), "gpu-miscalculates"),
        (GPU_CHECK.replace("on 2 GPUs", "on 3 GPUs"), "incomplete-results"),
        (GPU_CHECK[:-10], "incomplete-results"),
        (report(last=4096), "incomplete-results"),
        (report()[:-40], "incomplete-results"),
    ],
)
def test_a_bad_or_partial_result_fails(text, cause):
    found = explained(text)
    assert (found.status, found.cause) == ("fail", cause)


@pytest.mark.parametrize(
    "rows",
    [
        [
            ("memory", "Pass - GPUs: 0, 2"),
            ("", "Fail - GPU: 1"),
            ("Warning", "GPU 1 is hot".rjust(45)),
            ("", "ter than allowed"),
        ],
        [("memory", "Fail"), ("", "GPU0: Pass"), ("", "GPU1: Fail"), ("Warning: GPU1", "GPU 1 is hotter than allowed")],
    ],
)
def test_dcgm_names_the_test_and_the_gpu(rows):
    found = explained(dcgm(("Denylist", "Pass"), *rows, ("EUD", "Skip - All")))
    assert (found.cause, found.summary, found.notes) == (
        "gpu-diagnostic",
        "DCGM failed memory on GPU 1",
        ["DCGM skipped EUD"],
    )
    assert found.evidence[0].endswith("GPU 1 is hotter than allowed")


def test_a_tools_pass_does_not_hide_the_collective_after_it():
    Path("log").write_text(dcgm(("PCIe", "Pass")) + "NCCL version 2.28.3+cuda13.0\n")
    assert [found.status for found in explain("log", KnownFacts())] == ["pass", "unknown"]


@given(
    st.lists(
        st.sampled_from((PERFTEST + LATENCY + GPU_CHECK + NVBANDWIDTH + dcgm(("a", "Pass"), ("", "x"))).splitlines())
    )
)
def test_any_mix_of_their_lines_gives_only_possible_figures(lines):
    for found in tools.read_any("\n".join(lines)):
        assert all(metric.value > 0 for metric in found.metrics)


@needs_data
def test_other_peoples_samples():
    for expected in sorted((DATA / "tool-output").glob("*.expected.json")):
        wanted = json.loads(expected.read_text())
        wanted.pop("or_refuse", None)
        (path,) = set(expected.parent.glob(expected.name.replace("expected.json", "*"))) - {expected}
        (found,) = explain(str(path), KnownFacts())
        assert {key: getattr(found, key) for key in wanted} == wanted, path.name


def test_a_run_names_the_host_and_the_gpu(lab, ckit):
    def printing(name, usual, on_node03, **settings):
        script = 'if [ $(hostname) = node03 ]; then printf %s "$ODD"; else printf %s "$USUAL"; fi'
        return sh(name, script, kind=name, nodes="each", env={"USUAL": usual, "ODD": on_node03}, **settings)

    copies = printing("nvbandwidth", NVBANDWIDTH, NVBANDWIDTH.replace("54.90", "27.00"), expect={"min_of_median": 0.9})
    diagnostic = printing("dcgm", dcgm(("PCIe", "Pass - All")), dcgm(("PCIe", "Fail - GPU: 1")))
    absent = {"kind": "dcgm", "nodes": "each", "allow_skip": True, "name": "absent"}
    record = ckit("run", "--plan", write_plan(copies, diagnostic, absent), "--json", status=2).json
    assert [(case["host"], case["summary"]) for case in record["cases"] if case["status"] == "fail"] == [
        ("node03", "host_to_device_memcpy_ce of GPU 1 27 GB/s is not 90% as good as the median, 54.9"),
        ("node03", "DCGM failed PCIe on GPU 1"),
    ]
    assert [case["status"] for case in record["cases"][-4:]] == ["skip"] * 4


def test_one_hosts_gpus_are_held_against_each_other(lab, ckit):
    settings = {"kind": "gpu-check", "nodes": "each", "expect": {"min_of_median": 0.9}}
    texts = {"even": GPU_CHECK, "slow": GPU_CHECK.replace("641.9", "500.0")}
    plan = write_plan(*(sh(name, 'printf %s "$TEXT"', env={"TEXT": text}, **settings) for name, text in texts.items()))
    even, slow = ckit("run", "--plan", plan, "--exclude", "node[02-04]", "--json", status=2).json["cases"]
    assert (even["status"], even["fast_enough"]) == ("pass", True)
    assert slow["summary"] == "matmul of GPU 1 500 TFLOP/s is not 90% as good as the median, 640.9"
