# All-reduce through PyTorch, with the NCCL or RCCL that training loads. It compiles nothing, and needs no MPI.
# It runs on the bare hosts; give your training image with --image.
name: pytorch
gpu: any
build:
  torch-tests:
launcher: torchrun
nodes: all
ranks_per_node: gpus
timeout: 600
suites:
  - name: collectives
    cases:
      - {binary: all_reduce_perf, args: -b 1K -e 1G -f 4 -w 5 -n 20}
