# A small CUDA library that builds by the same targets and variables as NCCL.
src.build:
	$(MAKE) -C src build
