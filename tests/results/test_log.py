import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusterkit.results.explain import KnownFacts, explain
from clusterkit.results.judge import judge_file
from clusterkit.results.log import LogReader, read_bytes
from tests.results.samples import FOOTER, header, healthy, pieces, row
from tests.support.cli import DATA, needs_data

LOGS = Path(__file__).with_name("logs")


def read(text):
    (output,) = read_bytes(text.encode())
    return output


@needs_data
@pytest.mark.parametrize("path", sorted(DATA.glob("logs/*.log")), ids=lambda path: path.stem)
def test_real_logs_get_their_verdicts(path):
    expected = json.loads(path.with_suffix(".expected.json").read_text())
    (found,) = explain(str(path), KnownFacts())
    assert {key: getattr(found, key) for key in expected} == expected


@pytest.mark.parametrize("cause", ["healthy", "duplicate-gpu", "no-kernel-image", "hang", "socket-no-interface"])
def test_failures_of_real_nccl_on_an_h100_are_named(cause):
    (found,) = explain(str(LOGS / f"h100-{cause}.log"), KnownFacts())
    assert (found.status, found.cause) == (("pass", None) if cause == "healthy" else ("fail", cause))


@pytest.mark.parametrize(
    ("heading", "line", "halves"),
    [
        ("# bytes N type op time algbw busbw res time algbw busbw res", "8 2 float sum 0.021 1.0 2.0 0e+00 0.5 3.0 4.0 0e+00", [(21, 2, 0), (500, 4, 0)]),
        ("# bytes N type root time algbw busbw res", "8 8 char 0 0.021 1.0 2.0 0e+00", [(21, 2, 0)]),
        ("# size count type redop time algbw busbw error time algbw busbw error", "8 2 float 12345 1.0 2.0 2e-07 9.5 3.0 4.0 N/A", [(12345, 2, 0), (9.5, 4, None)]),
        ("# size count type redop time algbw busbw error time algbw busbw error", "8 2 float sum 1.5 1.0 2.0 5e-01* 9.5 3.0 4.0 0e+00", [(1.5, 2, 1), (9.5, 4, 0)]),
        ("", "8 2 float -1 1.6e+07 1e+06 2.0 1.2e+06 9.5 3.0 4.0 0 2025-10-01 10:11:12", [(1.6e7, 2, 1.2e6), (9.5, 4, 0)]),
        ("# size count type redop root cputime algbw busbw #wrong i_min i_max i_p99 i_cv% time algbw busbw #wrong i_min i_max i_p99 i_cv%", "8 2 bfloat16 sum -1 1.5 1.0 2.0 0 7 7 7 7 9.5 3.0 4.0 0 7 7 7 7", [(1.5, 2, 0), (9.5, 4, 0)]),
        ("# size count type redop root time algbw busbw #wrong algo proto nchannels", "8 8 fp8_e4m3 sum -1 1.5 1.0 2.0 0 RING LL 32", [(1.5, 2, 0)]),
    ],
)  # fmt: skip
def test_each_layout_is_read(heading, line, halves):
    (found,) = read(f"{heading}\n{line}\n").rows
    assert [(half.time_us, half.busbw, half.wrong) for half in found.halves] == halves


@pytest.mark.parametrize(
    "dress",
    [
        lambda line: f"[1,0]<stdout>:{line}",
        lambda line: f"[prterun-a-1@1,0]<stdout>: {line}",
        lambda line: f" 0: {line}",
        lambda line: f"node01: {line}",
        lambda line: f"[0] {line}",
        lambda line: f"2026-01-02T03:04:05.678Z {line}",
        lambda line: f"\x1b[32m{line}\x1b[0m\r",
        lambda line: " ".join(line.lstrip("#").split()),
    ],
)
def test_prefixes_colours_and_pasting_change_nothing(dress):
    dressed = read("\n".join(map(dress, healthy().splitlines())))
    assert (dressed.rows, dressed.hosts, judge_file([dressed])) == (read(healthy()).rows, ["node01", "node02"], [None])


NOISE = [
    "",
    "{}:1:2 [0] NCCL INFO Channel 00 : 0 1\n",
    "\n[2026-01-02 03:04:05] {}:1:2 [0] a.cc:3 NCCL WARN 1 2 3 4\n",
    "[1,0]<stdout>:",
]


@given(
    st.lists(st.sampled_from(NOISE), min_size=9, max_size=9),
    st.sampled_from(["node01", "7e9f", "e1"]),
    st.integers(1, 300),
)
def test_rows_survive_messages_in_them_and_any_chunking(noise, host, chunk):
    interruptions = iter(noise)
    rows = (
        "".join(piece + next(interruptions).format(host) for piece in pieces(size)) + "\n"
        for size in (1024, 2048, 4096)
    )
    data = (header([host, "other"]) + "".join(rows) + FOOTER).encode()
    reader = LogReader()
    for start in range(0, len(data), chunk):
        reader.feed(data[start : start + chunk])
    assert [output.rows for output in reader.finish()] == [read(healthy()).rows]


@given(st.integers(0, len(healthy()) - len(FOOTER)))
def test_a_log_that_is_cut_anywhere_before_its_footer_never_passes(length):
    assert all(judge_file(read_bytes(healthy()[:length].encode())))


@given(st.binary(max_size=200))
def test_noise_is_no_pass(data):
    assert all(judge_file(read_bytes(data)))


def test_counter_tables_are_summed_over_nics():
    table = """NET_COUNTER_TABLE: node=node01  rank=0  duration_sec=2 nic_type=IONIC
-----
Device   rx_cnp_pkts   tx_rdma_ucast_bytes
         count  rate/s   count  rate/s
-----
ionic_0(benic1p1)  N/A  N/A   1000  500.0
ionic_1(benic2p1)  3  1.5   24  12.0
-----
"""
    output = read(healthy() + table)
    assert (output.counters, len(output.rows)) == ({"node01": {"tx_rdma_ucast_bytes": 1024, "rx_cnp_pkts": 3}}, 3)


def test_explain_takes_gzip_stdin_and_several_runs(ckit):
    Path("good.gz").write_bytes(gzip.compress(healthy().encode()))
    assert ckit("explain", "good.gz", "--json").json["peak_busbw"] == 3
    assert ckit("explain", "-", "--json", stdin=healthy()).json["status"] == "pass"
    Path("two.log").write_text(header() + row(1024) + "node02: Test CUDA failure a.cu:1 'out of memory'\n" + healthy())
    found = ckit("explain", "two.log", "--json", "--", "good.gz", status=2).json
    assert (found["cause"], found["host"]) == ("gpu-out-of-memory", "node02")
    assert [run["status"] for run in found["runs"]] == ["fail", "pass", "pass"]
    assert "nothing.log: No such file" in ckit("explain", "nothing.log", status=1).err
