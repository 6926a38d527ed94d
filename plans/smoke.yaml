# Proves every stage with no GPU and no registry: a container on each host, one build, and real collectives.
name: smoke
container: host
build:
  cpu-tests:
nodes: all
ranks_per_node: 2
timeout: 120
args: -b 1K -e 1M -f 4 -w 1 -n 5
suites:
  - name: collectives
    cases:
      - matrix:
          binary: [all_reduce_perf, all_gather_perf, reduce_scatter_perf, broadcast_perf, alltoall_perf, sendrecv_perf]
