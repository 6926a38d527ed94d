# NCCL and nccl-tests, built for the GPUs that are there, and the usual collectives on all of them.
name: nccl
extends: cuda
packages:
  python3: python3
build:
  nccl: {source: "${NCCL_SOURCE:-}", ref: "${NCCL_REF:-}"}
nodes: all
ranks_per_node: gpus
timeout: 900
args: -b 8 -e 8G -f 2 -g 1
suites:
  - name: collectives
    cases:
      - matrix:
          binary: [all_reduce_perf, all_gather_perf, reduce_scatter_perf, alltoall_perf]
