#include <nccl.h>
#include <stdio.h>
#ifdef MPI_SUPPORT
#include <mpi.h>
#endif

__global__ void fill(float *values) { values[threadIdx.x] = 1; }

int main(int argc, char **argv) {
#ifdef MPI_SUPPORT
  MPI_Init(&argc, &argv);
  MPI_Finalize();
#endif
  int version;
  ncclGetVersion(&version);
  printf("library version %d\n", version);
}
