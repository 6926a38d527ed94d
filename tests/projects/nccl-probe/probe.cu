// A checked all-reduce on real NCCL, with nccl-tests' table, for ranks that may share one GPU.
// PROBE_FAULT gives it a real failure: duplicate (no host ids) or stop (rank 1 stops itself).
#include <cuda_runtime.h>
#include <mpi.h>
#include <nccl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string>
#include <unistd.h>
#include <vector>

static char host[256];

static void fail(const char *library, int line, const char *why) {
  printf("%s: Test %s failure probe.cu:%d '%s'\n", host, library, line, why);
  fflush(stdout);
  exit(3);
}
#define CUDA(call) if (cudaError_t error = call) fail("CUDA", __LINE__, cudaGetErrorString(error))
#define NCCL(call) if (ncclResult_t error = call) fail("NCCL", __LINE__, ncclGetErrorString(error))

__global__ void fill(float *values, int count, float value) {
  for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < count; index += gridDim.x * blockDim.x) values[index] = value;
}

int main(int argc, char **argv) {
  const int first = 1 << 10, last = 1 << 24;
  std::string fault = getenv("PROBE_FAULT") ? getenv("PROBE_FAULT") : "";
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  gethostname(host, sizeof host);
  if (fault != "duplicate") setenv("NCCL_HOSTID", ("rank" + std::to_string(rank)).c_str(), 1);
  setvbuf(stdout, NULL, _IONBF, 0);
  cudaDeviceProp gpu;
  CUDA(cudaGetDeviceProperties(&gpu, 0));
  std::vector<int> pids(ranks);
  int pid = getpid();
  MPI_Gather(&pid, 1, MPI_INT, pids.data(), 1, MPI_INT, 0, MPI_COMM_WORLD);
  if (rank == 0) {
    printf("# nThread 1 nGpus 1 minBytes %d maxBytes %d step: 4(factor) warmup iters: 0 iters: 1 validation: 1\n", first, last);
    for (int other = 0; other < ranks; other++)
      printf("#  Rank %2d Group  0 Pid %d on %s device  0 [0000:%02x:00] %s\n", other, pids[other], host, gpu.pciBusID, gpu.name);
  }
  ncclUniqueId id;
  if (rank == 0) NCCL(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclComm_t comm;
  NCCL(ncclCommInitRank(&comm, ranks, id, rank));
  float *input, *output;
  CUDA(cudaMalloc(&input, last));
  CUDA(cudaMalloc(&output, last));
  if (rank == 0) printf("#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong\n");

  int failed = 0, halves = 0;
  double total = 0;
  for (int size = first; size <= last; size *= 4) {
    int count = size / 4;
    if (rank == 0) printf("%12d  %12d  float  sum  -1", size, count);
    if (fault == "stop" && rank == 1 && size == 1 << 16) raise(SIGSTOP);
    for (float *result : {output, input}) {
      fill<<<64, 256>>>(input, count, rank + 1);
      CUDA(cudaGetLastError());
      double start = MPI_Wtime();
      NCCL(ncclAllReduce(input, result, count, ncclFloat, ncclSum, comm, 0));
      CUDA(cudaDeviceSynchronize());
      double seconds = MPI_Wtime() - start, busbw = size / seconds / 1e9 * 2 * (ranks - 1) / ranks;
      std::vector<float> values(count);
      CUDA(cudaMemcpy(values.data(), result, size, cudaMemcpyDeviceToHost));
      int wrong = 0;
      for (float value : values) wrong += value != ranks * (ranks + 1) / 2;
      MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
      failed += wrong > 0, total += busbw, halves++;
      if (rank == 0) printf("  %8.2f  %6.2f  %6.2f  %6d", seconds * 1e6, size / seconds / 1e9, busbw, wrong);
    }
    if (rank == 0) printf("\n");
  }
  if (rank == 0) printf("# Out of bounds values : %d %s\n# Avg bus bandwidth    : %g\n", failed, failed ? "FAILED" : "OK", total / halves);
  ncclCommDestroy(comm);
  MPI_Finalize();
  return failed ? 7 : 0;
}
