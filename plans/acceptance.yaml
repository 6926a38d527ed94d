# Which hosts of a new cluster go back to the vendor? It needs no figures: hosts are held against each other, and against
# what their hardware allows.
name: acceptance
systems:
  nvidia: {extends: cuda}
  amd: {extends: hip}
setup:
  - |
    command -v ib_write_bw || { [ -w /var/lib/dpkg ] && apt-get update -q && apt-get install -qy --no-install-recommends perftest; } ||
      echo "perftest could not be installed, so the rails will not be tested"
build:
  gpu-check:
doctor: true
allow_skip: true
expect: {min_of_median: 0.9}
suites:
  - name: nodes
    nodes: each
    cases:
      - {name: gpus, kind: gpu-check, expect: {retries_alone: 1}, usual_seconds: 50}
      - {name: nvbandwidth, kind: nvbandwidth, args: -t device_to_device_memcpy_read_ce, usual_seconds: 40}
      - {name: dcgm, kind: dcgm, expect: {min_of_median: null}, usual_seconds: 180}
      - &all_reduce
        name: inside
        binary: all_reduce_perf
        args: -b 1G -e 1G -w 5 -n 20
        ranks_per_node: gpus
        timeout: 600
        expect: {min_of_ceiling: 0.7}
        usual_seconds: 20
  - name: pairs
    nodes: pairs
    # On two hosts a tree, or NVLink between them, would hide a slow NIC.
    env: &over_the_nics {NCCL_ALGO: Ring, NCCL_MNNVL_ENABLE: 0}
    timeout: 600
    cases:
      - {name: rails, kind: perftest, args: -b -s 1048576 -q 4 -D 3 --report_gbits, usual_seconds: 40}
      # A pair on two leaf switches rightly takes longer than a pair on one.
      - {name: latency, kind: perftest, binary: ib_write_lat, expect: {min_of_median: 0.4}, usual_seconds: 20}
      - {<<: *all_reduce, name: between}
  - name: scale
    cases:
      # Thousands of ranks reach only about half of the ceiling.
      - {<<: *all_reduce, name: sweep, nodes: doubling, args: -b 1G -e 8G -f 8 -w 2 -n 10, expect: {min_of_ceiling: 0.4}}
  - name: soak
    env: *over_the_nics
    cases:
      - {<<: *all_reduce, name: soak, nodes: pairs, duration: 600, args: -b 1G -e 1G -w 5 -n 500, timeout: 1800}
