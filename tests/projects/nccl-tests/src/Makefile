# A small client that builds by the same variables as nccl-tests.
BUILDDIR ?= ../build
DELAY ?= 0
BIN_FILES_LIST := all_reduce broadcast
NVCC := $(CUDA_HOME)/bin/nvcc $(NVCC_GENCODE)
ifeq ($(MPI), 1)
WITH_MPI := -DMPI_SUPPORT -DOMPI_SKIP_MPICXX -I$(MPI_HOME)/include -L$(MPI_HOME)/lib -lmpi
endif

build: $(BIN_FILES_LIST:%=$(BUILDDIR)/%_perf)

$(BUILDDIR)/client.o: client.cu
	@echo "client began $$(date +%s.%N)"
	mkdir -p $(@D) && sleep $(DELAY)
	$(NVCC) $(WITH_MPI) -I$(NCCL_HOME)/include -c -o $@ $<

$(BUILDDIR)/%_perf: $(BUILDDIR)/client.o
	$(NVCC) -o $@ $< $(WITH_MPI) -L$(NCCL_HOME)/lib -lnccl
