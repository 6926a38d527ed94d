# For a machine with one NVIDIA GPU, and NCCL's include/ and lib/ under $NCCL_HOME:
#   ckit build run --plan tests/projects/nccl-probe.yaml --hosts localhost
# `healthy` must pass, and each case of `faults` must fail with the cause in its name.
name: nccl-probe
gpu: nvidia
build:
  probe:
    source: nccl-probe
    gpu: nvidia
    env: {NCCL_HOME: "${NCCL_HOME}"}
    script: |
      mkdir "$OUT/bin"
      nvcc $NVCC_GENCODE -DOMPI_SKIP_MPICXX -I"$NCCL_HOME/include" -I"$MPI_HOME/include" -o "$OUT/bin/all_reduce_perf" \
        probe.cu -L"$NCCL_HOME/lib" -l:libnccl.so.2 -L"$MPI_HOME/lib" -lmpi
binary: all_reduce_perf
args: -b 1K -e 16M -f 4
ranks_per_node: 2
timeout: 40
env: {NCCL_SOCKET_IFNAME: lo}
suites:
  - name: healthy
    cases: [{name: two ranks}]
  - name: faults
    cases:
      - {name: duplicate-gpu, env: {PROBE_FAULT: duplicate}}
      - {name: hang, env: {PROBE_FAULT: stop}}
      # As a command, so that NCCL itself meets the fault: a perf case would be stopped before it starts.
      - {name: socket-no-interface, kind: command, env: {NCCL_SOCKET_IFNAME: nosuch0}}
