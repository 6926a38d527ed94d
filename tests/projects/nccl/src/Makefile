BUILDDIR ?= ../build
DELAY ?= 0
INCTARGETS := $(BUILDDIR)/include/nccl.h

build: $(INCTARGETS) $(BUILDDIR)/lib/libnccl.so

$(BUILDDIR)/include/nccl.h: nccl.h.in
	mkdir -p $(@D) && cp $< $@

$(BUILDDIR)/lib/libnccl.so: kernel.cu $(INCTARGETS)
	@echo "library began $$(date +%s.%N) only $(ONLY_FUNCS)"
	mkdir -p $(@D) && sleep $(DELAY)
	$(CUDA_HOME)/bin/nvcc $(NVCC_GENCODE) -Xfatbin -compress-all -shared -Xcompiler -fPIC -Xlinker -soname=libnccl.so.2 -o $@.2 $<
	ln -sf libnccl.so.2 $@
	@echo "library ended $$(date +%s.%N)"
