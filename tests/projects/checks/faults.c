/* Preloaded, it gives the ranks on $FAULTY_HOST the fault in $FAULT, in each large all-reduce. */
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int has(const char *fault) {
  char host[256];
  gethostname(host, sizeof host);
  return !strcmp(host, getenv("FAULTY_HOST")) && !strcmp(fault, getenv("FAULT"));
}

int MPI_Allreduce(const void *input, void *output, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  int large = count >= 4096;
  if (large && has("stop")) raise(SIGSTOP);
  if (large && has("crash")) raise(SIGKILL);
  if (large && has("stray")) MPI_Probe(MPI_ANY_SOURCE, 99, comm, MPI_STATUS_IGNORE);
  int status = PMPI_Allreduce(input, output, count, type, op, comm);
  if (large && has("corrupt")) ((float *)output)[7] += 1;
  return status;
}
