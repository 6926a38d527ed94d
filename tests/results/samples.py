"""Output in nccl-tests' layouts, made to order."""

HEADING = "#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong\n"
FOOTER = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 2.5 \n"


def header(hosts=("node01", "node02"), last=4096):
    ranks = "".join(
        f"#  Rank {rank:2} Group  0 Pid 7 on {host} device  0 [0x07] NVIDIA H100 80GB HBM3\n"
        for rank, host in enumerate(hosts)
    )
    settings = (
        f"# nThread 1 nGpus 1 minBytes 1024 maxBytes {last} step: 2(factor) warmup iters: 5 iters: 20 validation: 1\n"
    )
    return f"# Collective test starting: all_reduce_perf\n{settings}{ranks}{HEADING}"


def pieces(size, wrong=0):
    return [
        f"{size:12}  {size // 4:12}     float     sum      -1",
        f"    10.50    2.00    2.00  {wrong:5}",
        "     9.50    3.00    3.00      0",
    ]


def row(size, wrong=0):
    return "".join(pieces(size, wrong)) + "\n"


def healthy(hosts=("node01", "node02")):
    return header(hosts) + "".join(map(row, (1024, 2048, 4096))) + FOOTER
