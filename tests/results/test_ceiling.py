import pytest

from clusterkit.results.ceiling import Hardware, ceiling, dips, grade
from clusterkit.results.table import Half, Row

H100, MI300X = "NVIDIA H100 80GB HBM3", "AMD Instinct MI300X"


def rows(*rates, first=1 << 20):
    return [
        Row(first << n, 0, "float", "sum", -1, [Half((first << n) / rate / 1e3, rate, rate, 0)])
        for n, rate in enumerate(rates)
    ]


@pytest.mark.parametrize(
    ("gpu", "nodes", "each", "nics", "program", "env", "published"),
    [
        (H100, 1, 8, None, "all_reduce", {}, 480),
        (H100, 1, 8, None, "all_reduce", {"NCCL_ALGO": "Ring"}, 370),
        (MI300X, 1, 8, None, "all_reduce", {}, 320),
        (H100, 4, 1, 1, "all_reduce", {}, 47.5),
        (H100, 64, 8, 8, "alltoall", {}, 47.5),
        (H100, 16, 8, 8, "all_reduce", {}, 8 * 47.5),
        (H100, 2, 8, 8, "all_reduce", {}, 480),
        (MI300X, 2, 8, 8, "all_reduce", {}, 354),
    ],
)
def test_the_ceiling_agrees_with_published_figures(gpu, nodes, each, nics, program, env, published):
    hardware = Hardware(nodes=nodes, ranks_per_node=each, gpu=gpu, nics=nics, nic_gbps=400)
    assert ceiling(hardware, f"{program}_perf", env).busbw == pytest.approx(published, rel=0.05)


def test_missing_facts_give_unknown():
    for hardware in (
        Hardware(nodes=2, ranks_per_node=8, gpu=H100),
        Hardware(nodes=1, ranks_per_node=8, gpu="H100 PCIe"),
    ):
        found = ceiling(hardware, "all_reduce_perf", {})
        assert found.busbw is None
        assert found.arithmetic.startswith("unknown")


def test_only_a_sweep_that_reaches_large_sizes_is_graded():
    hardware = Hardware(nodes=1, ranks_per_node=8, gpu=H100)
    assert grade(hardware, "all_reduce_perf", {}, rows(100, 200)).share is None
    assert grade(hardware, "all_reduce_perf", {}, rows(200, 240, first=1 << 30)).share == pytest.approx(0.5, rel=0.01)


def test_a_dip_may_be_several_sizes_wide():
    assert dips(rows(1, 0.03, 0.06, 0.1, 15, 27)) == [2 << 20, 4 << 20, 8 << 20]
    assert dips(rows(1, 2, 4, 3.5, 8, 8)) == []
