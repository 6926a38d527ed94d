# A fragment for other plans to extend: a ROCm image that can build RCCL, its unit tests and rccl-tests.
gpu: amd
container: ${ROCM_IMAGE:-rocm/dev-ubuntu-24.04:7.0-complete}
setup:
  - |
    command -v mpicc >/dev/null && command -v cmake >/dev/null && command -v git >/dev/null && exit
    apt-get update -q
    DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends \
      libopenmpi-dev openmpi-bin cmake git libgtest-dev libibverbs-dev ibverbs-providers
build:
  rccl: {source: "${RCCL_SOURCE:-}", ref: "${RCCL_REF:-}"}
  rccl-tests: {source: "${RCCL_TESTS_SOURCE:-}", ref: "${RCCL_TESTS_REF:-}"}
