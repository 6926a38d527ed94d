# A fragment for other plans to extend: a ROCm image that can build RCCL, its unit tests and rccl-tests.
extends: hip
packages:
  cmake: cmake
  ethtool: ethtool  # for the pause frames in rccl-tests' counters
  # RCCL would download these while it configures.
  /usr/include/fmt: libfmt-dev
  /usr/include/gtest: libgtest-dev
  /usr/include/gmock: libgmock-dev
build:
  rccl: {source: "${RCCL_SOURCE:-}", ref: "${RCCL_REF:-}"}
