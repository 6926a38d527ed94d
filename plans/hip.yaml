# A fragment for other plans to extend: a ROCm image, and rccl-tests for the RCCL that it has.
gpu: amd
container: ${ROCM_IMAGE:-rocm/dev-ubuntu-24.04:7.14.0-full}  # the device API needs 7.12 or later
packages:
  g++: build-essential
  git: git
  python3: python3
  perl: perl
  mpicc: libopenmpi-dev openmpi-bin
  /usr/include/infiniband/verbs.h: libibverbs-dev ibverbs-providers
build:
  rccl-tests: {source: "${RCCL_TESTS_SOURCE:-}", ref: "${RCCL_TESTS_REF:-}"}
