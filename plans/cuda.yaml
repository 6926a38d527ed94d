# A fragment for other plans to extend: a CUDA image, and nccl-tests for the NCCL that it has.
gpu: nvidia
container: ${NCCL_IMAGE:-nvidia/cuda:12.8.1-devel-ubuntu24.04}
packages:
  mpicc: libopenmpi-dev openmpi-bin libibverbs1 ibverbs-providers
  make: make
build:
  nccl-tests: {source: "${NCCL_TESTS_SOURCE:-}", ref: "${NCCL_TESTS_REF:-}"}
