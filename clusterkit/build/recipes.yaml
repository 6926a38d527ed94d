# How to build what clusterkit knows. A script runs in the source tree and fills $OUT; a plan's flags are its "$@".
#
# uses      the recipe of the library that it links, if the plan builds one; that build is then $NCCL_HOME
# headers   makes only $OUT/include, so that a dependent's `early` script can compile while this one still does
# kernels   files that must hold code for every target; of patterns with a space between, the first that exists
# requires  one more file that must exist
# fetches   what its CMakeLists.txt would download by FetchContent; the controller fetches it into .clusterkit-fetched
# disk_gigabytes  free space below which compiling is not begun: less than the build needs, so that none is wrongly refused
# is_quick  it compiles in a moment, so a compiler cache would only cost time
# programs  files that must link MPI, and load the library that `uses` names

generic: {}

cpu-tests:
  mpi: true
  is_quick: true
  script: |
    mkdir "$OUT/bin"
    cc -O2 -o "$OUT/bin/cpu_perf" cpu_perf.c $(mpicc -show | cut -d" " -f2-) "$@"
    for name in all_reduce all_gather reduce_scatter broadcast reduce alltoall sendrecv scatter gather; do
      ln -s cpu_perf "$OUT/bin/${name}_perf"
    done
  programs: bin/cpu_perf

torch-tests:
  is_quick: true
  script: |
    mkdir "$OUT/bin"
    install -m 755 all_reduce_perf.py "$OUT/bin/all_reduce_perf"

gpu-check:
  gpu: any
  is_quick: true
  script: |
    mkdir "$OUT/bin"
    if [ "$GPU_PLATFORM" = CUDA ]; then
      nvcc -O2 -std=c++17 $NVCC_GENCODE -o "$OUT/bin/gpu_check" gpu_check.cu -lcublas "$@"
    else
      hipcc -O2 -std=c++17 $(printf ' --offload-arch=%s' $GPU_TARGETS) -o "$OUT/bin/gpu_check" gpu_check.cu -lrocblas "$@"
    fi
  kernels: bin/gpu_check

nccl:
  source: https://github.com/NVIDIA/nccl
  ref: v2.28.9-1
  gpu: nvidia
  disk_gigabytes: 1
  script: |
    make -j"$JOBS" src.build BUILDDIR="$PWD/build" CUDA_HOME="$CUDA_HOME" NVCC_GENCODE="$NVCC_GENCODE" \
      ${ONLY_FUNCS:+"ONLY_FUNCS=$ONLY_FUNCS"} "$@"
    mkdir "$OUT/lib"
    cp -RL build/include "$OUT"
    cp -P build/lib/libnccl.so* "$OUT/lib"
    [ ! -d build/bin ] || cp -R build/bin "$OUT"
  headers: |
    printf 'include Makefile\nonly-headers: $(INCTARGETS)\n' | make -C src -f - only-headers BUILDDIR="$OUT" "$@"
    test -f "$OUT/include/nccl.h"
  kernels: lib/libnccl.so

nccl-tests:
  source: https://github.com/NVIDIA/nccl-tests
  ref: latest
  gpu: nvidia
  mpi: true
  uses: nccl
  # The objects survive the link that fails for want of the library.
  early: |
    make -k -j"$JOBS" -C src MPI=1 MPI_HOME="$MPI_HOME" NCCL_HOME="$NCCL_HOME" CUDA_HOME="$CUDA_HOME" \
      NVCC_GENCODE="$NVCC_GENCODE" BUILDDIR="$PWD/build" ${COLLECTIVES:+"BIN_FILES_LIST=$COLLECTIVES"} "$@" || :
  script: |
    rm -f build/*_perf*
    if [ -e "$NCCL_HOME/lib/libnccl.so.2" ] && [ ! -e "$NCCL_HOME/lib/libnccl.so" ]; then # as in a pip wheel
      ln -s "$NCCL_HOME/lib/libnccl.so.2" libnccl.so
      export LIBRARY_PATH="$PWD:$LIBRARY_PATH"
    fi
    make -j"$JOBS" -C src MPI=1 MPI_HOME="$MPI_HOME" NCCL_HOME="$NCCL_HOME" CUDA_HOME="$CUDA_HOME" \
      NVCC_GENCODE="$NVCC_GENCODE" BUILDDIR="$PWD/build" ${COLLECTIVES:+"BIN_FILES_LIST=$COLLECTIVES"} "$@"
    mkdir "$OUT/bin"
    cp build/*_perf* "$OUT/bin"
  kernels: bin/*
  programs: bin/*

rccl:
  source: https://github.com/ROCm/rocm-systems
  ref: develop
  subdir: projects/rccl
  gpu: amd
  gigabytes_a_job: 4
  disk_gigabytes: 3
  script: |
    ./install.sh --no_clean -j "$JOBS" --amdgpu_targets "$(echo $GPU_TARGETS | tr ' ' ';')" "$@"
    case " $* " in *" --debug"*) built=build/debug ;; *) built=build/release ;; esac
    mkdir "$OUT/lib" "$OUT/bin"
    cp -RL "$built/include" "$OUT"
    cp -P "$built"/librccl.so* "$OUT/lib"
    [ ! -d "$built/test" ] || find "$built/test" -maxdepth 1 -type f -perm -u+x -exec cp -t "$OUT/bin" {} +
  kernels: lib/librccl.so

rccl-tests:
  source: https://github.com/ROCm/rocm-systems
  ref: develop
  subdir: projects/rccl-tests
  gpu: amd
  mpi: true
  uses: rccl
  script: |
    make -j"$JOBS" -C src MPI=1 MPI_HOME="$MPI_HOME" NCCL_HOME="${NCCL_HOME:-$ROCM_PATH}" ROCM_PATH="$ROCM_PATH" \
      GPU_TARGETS="$GPU_TARGETS" BUILDDIR="$PWD/build" ${COLLECTIVES:+"BIN_FILES_LIST=$COLLECTIVES"} "$@"
    mkdir "$OUT/bin"
    cp build/*_perf* "$OUT/bin"
  kernels: bin/*
  programs: bin/*

mscclpp:
  source: https://github.com/microsoft/mscclpp
  ref: main
  gpu: any
  fetches: [json]
  script: |
    [ ! -d .clusterkit-fetched/json ] || set -- -DFETCHCONTENT_SOURCE_DIR_JSON="$PWD/.clusterkit-fetched/json" "$@"
    cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -DMSCCLPP_BYPASS_GPU_CHECK=ON -DMSCCLPP_USE_$GPU_PLATFORM=ON \
      -DMSCCLPP_GPU_ARCHS="$GPU_TARGETS" -DMSCCLPP_BUILD_TESTS=OFF -DMSCCLPP_BUILD_PYTHON_BINDINGS=OFF "$@"
    cmake --build build -j "$JOBS"
    mkdir "$OUT/lib"
    # Older revisions leave the NCCL shim in apps/nccl.
    find build -name 'libmscclpp*.so*' -exec cp -P -t "$OUT/lib" {} +
  # After v0.8.0 the shim is host code only.
  kernels: lib/libmscclpp_collectives.so lib/libmscclpp_nccl.so
  requires: lib/libmscclpp_nccl.so
