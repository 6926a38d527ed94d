/* MPI collectives on host memory, with nccl-tests' flags and table. The program's name chooses the collective. */
#include <getopt.h>
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST, REDUCE, ALLTOALL, SENDRECV, SCATTER, GATHER, KINDS };
static const char *const names[KINDS] = {"all_reduce_perf", "all_gather_perf", "reduce_scatter_perf",
                                         "broadcast_perf",  "reduce_perf",     "alltoall_perf",
                                         "sendrecv_perf",   "scatter_perf",    "gather_perf"};
static int kind, rank, ranks, root;
static long first = 32 << 20, last = 32 << 20, step = 1 << 20, factor = 1, iters = 20, warmups = 1, check = 1, cycles = 1;
static float *source, *target;
#define WORLD MPI_COMM_WORLD

static void refuse(const char *what, const char *detail) {
  if (rank == 0) fprintf(stderr, "%s: %s\n", what, detail);
  MPI_Finalize();
  exit(6);
}

static long number(const char *text) {
  char *unit;
  double value = strtod(text, &unit);
  const char *units = "KkMmGg", *found = *unit ? strchr(units, *unit) : NULL;
  if (unit == text || value < 0 || value > 1e12 || (*unit && !found)) refuse("not a size or count", text);
  return (long)(value * (found ? 1L << (10 * (1 + (found - units) / 2)) : 1));
}

static void read_flags(int argc, char **argv) {
  static const struct option flags[] = {
      {"minbytes", 1, 0, 'b'}, {"maxbytes", 1, 0, 'e'},     {"stepbytes", 1, 0, 'i'},  {"stepfactor", 1, 0, 'f'},
      {"iters", 1, 0, 'n'},    {"warmup_iters", 1, 0, 'w'}, {"check", 1, 0, 'c'},      {"root", 1, 0, 'r'},
      {"ngpus", 1, 0, 'g'},    {"nthreads", 1, 0, 't'},     {"run_cycles", 1, 0, 'N'}, {"datatype", 1, 0, 'd'},
      {"op", 1, 0, 'o'},       {0, 0, 0, 0}};
  opterr = 0;
  for (int flag; (flag = getopt_long(argc, argv, "b:e:i:f:n:w:c:r:g:t:N:d:o:m:p:z:y:T:G:a:R:", flags, NULL)) != -1;) {
    if (flag == 'b') first = number(optarg);
    else if (flag == 'e') last = number(optarg);
    else if (flag == 'i') step = number(optarg);
    else if (flag == 'f') factor = number(optarg);
    else if (flag == 'n') iters = number(optarg);
    else if (flag == 'w') warmups = number(optarg);
    else if (flag == 'c') check = number(optarg);
    else if (flag == 'N') cycles = number(optarg);
    else if (flag == 'r') root = (int)number(optarg);
    else if (flag == '?') refuse("unknown flag, or no value", argv[optind - 1]);
    else if (flag == 'g' || flag == 't') {
      if (number(optarg) != 1) refuse("-g and -t must be 1", "start more ranks instead");
    } else if (rank == 0 && strcmp(optarg, "float") && strcmp(optarg, "sum"))
      printf("# -%c %s has no effect: this benchmark sums floats on the CPU\n", flag, optarg);
  }
  if (first > last) refuse("invalid sizes", "-b is larger than -e");
  if (last / 4 > INT_MAX) refuse("invalid sizes", "-e must be under 8G");
  if (iters < 1 || (factor > 1 ? first : step) < 1 || root >= ranks) refuse("out of range", "-n, -b, -i or -r");
}

/* Small whole numbers, so that every sum is exact in a float. */
static float value(int owner, long index) { return (float)((owner * 31L + index * 7) % 251); }

static float sum(long index) {
  float total = 0;
  for (int owner = 0; owner < ranks; owner++) total += value(owner, index % 251);
  return total;
}

static int is_split(void) { return kind != ALL_REDUCE && kind != BROADCAST && kind != REDUCE && kind != SENDRECV; }
static int is_reduction(void) { return kind == ALL_REDUCE || kind == REDUCE || kind == REDUCE_SCATTER; }
static int is_rooted(void) { return kind == BROADCAST || kind == REDUCE || kind == SCATTER || kind == GATHER; }

/* In place, a rank's input stands where the collective expects it in the result buffer. */
static void fill(int count, int in_place) {
  long total = is_split() ? (long)count * ranks : count;
  int gathers = kind == ALL_GATHER || kind == GATHER;
  for (long index = 0; index < total; index++) source[index] = value(rank, index), target[index] = -1;
  if ((in_place && kind != SENDRECV) || (kind == BROADCAST && rank == root))
    memcpy(target + (gathers ? (long)rank * count : 0), source, (gathers ? count : total) * sizeof(float));
}

static void communicate(int count, int in_place) {
  const void *input = in_place ? MPI_IN_PLACE : source, *input_at_root = rank == root ? input : source;
  switch (kind) {
    case ALL_REDUCE: MPI_Allreduce(input, target, count, MPI_FLOAT, MPI_SUM, WORLD); break;
    case ALL_GATHER: MPI_Allgather(input, count, MPI_FLOAT, target, count, MPI_FLOAT, WORLD); break;
    case REDUCE_SCATTER: MPI_Reduce_scatter_block(input, target, count, MPI_FLOAT, MPI_SUM, WORLD); break;
    case BROADCAST: MPI_Bcast(target, count, MPI_FLOAT, root, WORLD); break;
    case REDUCE: MPI_Reduce(input_at_root, target, count, MPI_FLOAT, MPI_SUM, root, WORLD); break;
    case ALLTOALL: MPI_Alltoall(input, count, MPI_FLOAT, target, count, MPI_FLOAT, WORLD); break;
    case SCATTER: MPI_Scatter(source, count, MPI_FLOAT, target, count, MPI_FLOAT, root, WORLD); break;
    case GATHER: MPI_Gather(input_at_root, count, MPI_FLOAT, target, count, MPI_FLOAT, root, WORLD); break;
    default:
      MPI_Sendrecv(source, count, MPI_FLOAT, (rank + 1) % ranks, 0, target, count, MPI_FLOAT,
                   (rank + ranks - 1) % ranks, 0, WORLD, MPI_STATUS_IGNORE);
  }
}

static long count_wrong(int count) {
  if ((kind == REDUCE || kind == GATHER) && rank != root) return 0;
  static float sums[251];
  for (int index = 0; index < 251 && is_reduction(); index++) sums[index] = sum(index);
  long wrong = 0, mine = (long)rank * count;
  long total = kind == ALL_GATHER || kind == GATHER || kind == ALLTOALL ? (long)count * ranks : count;
  for (long index = 0; index < total; index++) {
    int owner = (int)(index / count);
    float expected = kind == REDUCE_SCATTER ? sums[(mine + index) % 251]
                     : is_reduction()       ? sums[index % 251]
                     : kind == BROADCAST    ? value(root, index)
                     : kind == SCATTER      ? value(root, mine + index)
                     : kind == SENDRECV     ? value((rank + ranks - 1) % ranks, index)
                     : kind == ALLTOALL     ? value(owner, mine + index % count)
                                            : value(owner, index % count);
    wrong += target[index] != expected;
  }
  return wrong;
}

/* Prints one half of a row, and returns its bus bandwidth. */
static double measure(int count, long bytes, int in_place, long *failed_checks) {
  double seconds, slowest;
  long wrong = 0, all_wrong = 0;
  fill(count, in_place);
  for (long pass = 0; pass < warmups; pass++) communicate(count, in_place);
  MPI_Barrier(WORLD);
  seconds = MPI_Wtime();
  for (long pass = 0; pass < iters; pass++) communicate(count, in_place);
  seconds = (MPI_Wtime() - seconds) / iters;
  MPI_Allreduce(&seconds, &slowest, 1, MPI_DOUBLE, MPI_MAX, WORLD);
  for (long pass = 0; pass < check; pass++) {
    fill(count, in_place);
    communicate(count, in_place);
    wrong += count_wrong(count);
  }
  if (check) MPI_Allreduce(&wrong, &all_wrong, 1, MPI_LONG, MPI_SUM, WORLD);
  *failed_checks += all_wrong > 0;
  double algbw = slowest > 0 ? bytes / slowest / 1e9 : 0, others = (ranks - 1.0) / ranks;
  double busbw = algbw * (kind == ALL_REDUCE ? 2 * others : is_split() ? others : 1);
  if (rank == 0) {
    char verdict[24] = "N/A";
    if (check) snprintf(verdict, sizeof verdict, "%ld", all_wrong);
    /* Slow links need more decimals than nccl-tests prints. */
    int decimals = algbw < 1 ? 5 : 2;
    printf("  %7.2f  %7.*f  %7.*f  %6s", slowest * 1e6, decimals, algbw, decimals, busbw, verdict);
    fflush(stdout);
  }
  return busbw;
}

static void print_header(void) {
  enum { WIDTH = 512 };
  char host[256] = "", line[WIDTH], *lines = malloc((size_t)WIDTH * ranks);
  gethostname(host, sizeof host - 1);
  host[strcspn(host, ".")] = 0;
  snprintf(line, WIDTH, "#  Rank %2d Group  0 Pid %6d on %10s device  0 [0000:00:00] CPU (host memory)\n", rank,
           getpid(), host);
  if (rank == 0) {
    printf("# clusterkit's CPU benchmark: MPI on host memory. These are not GPU results.\n");
    printf("# Collective test starting: %s\n", names[kind]);
    printf("# nThread 1 nGpus 1 minBytes %ld maxBytes %ld step: %ld(%s) warmup iters: %ld iters: %ld "
           "agg iters: 1 validation: %ld graph: 0\n#\n# Using devices\n",
           first, last, factor > 1 ? factor : step, factor > 1 ? "factor" : "bytes", warmups, iters, check);
    fflush(stdout);
  }
  MPI_Gather(line, WIDTH, MPI_CHAR, lines, WIDTH, MPI_CHAR, 0, WORLD);
  if (rank == 0) {
    for (int owner = 0; owner < ranks; owner++) fputs(lines + (size_t)owner * WIDTH, stdout);
    const char *half = "     time    algbw    busbw  #wrong", *units = "     (us)   (GB/s)   (GB/s)        ";
    printf("#\n#%75s%33s\n", "out-of-place", "in-place");
    printf("#%11s  %12s  %8s  %6s  %6s%s%s\n", "size", "count", "type", "redop", "root", half, half);
    printf("#%11s  %12s  %24s%s%s\n", "(B)", "(elements)", "", units, units);
    fflush(stdout);
  }
  free(lines);
}

/* Open MPI calls this only where ranks outnumber cores. A yield does nothing between sessions, so hundreds of ranks
   on one lab machine would starve all else: they sleep instead. */
int sched_yield(void) { return ranks > 32 ? usleep(20 * ranks) : (int)syscall(SYS_sched_yield); }

int main(int argc, char **argv) {
  /* Open MPI's RDMA emulation over TCP leaves each direction of a link idle for half of the time. */
  setenv("OMPI_MCA_btl_tcp_flags", "send", 0);
  /* All-reduce by a ring, as NCCL's usual one is, so that its bus bandwidth is that of the slowest link. */
  setenv("OMPI_MCA_coll_tuned_use_dynamic_rules", "1", 0);
  setenv("OMPI_MCA_coll_tuned_allreduce_algorithm", "4", 0);
  /* Looking for devices is most of MPI's start-up time, and TCP has no use for them. */
  setenv("HWLOC_COMPONENTS", "-linux:pci,-pci", 0);
  setenv("HWLOC_PLUGINS_PATH", "/dev/null", 0);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  const char *slash = strrchr(argv[0], '/'), *program = slash ? slash + 1 : argv[0];
  while (kind < KINDS && strcmp(program, names[kind])) kind++;
  if (kind == KINDS) refuse("not the name of a collective, such as all_reduce_perf", program);
  read_flags(argc, argv);
  source = malloc(last + 4), target = malloc(last + 4);
  if (!source || !target) {
    fprintf(stderr, "cannot allocate two buffers of %ld bytes; lower -e\n", last);
    MPI_Abort(WORLD, 1);
  }
  print_header();

  double total = 0;
  long halves = 0, failed_checks = 0;
  for (long cycle = 0; cycles == 0 || cycle < cycles; cycle++) {
    for (long size = first; size <= last; size = factor > 1 ? size * factor : size + step) {
      int parts = is_split() ? ranks : 1, count = (int)(size / 4 / parts);
      long bytes = 4L * count * parts;
      if (rank == 0) {
        printf("%12ld  %12d  %8s  %6s  %6d", bytes, count, "float", is_reduction() ? "sum" : "none",
               is_rooted() ? root : -1);
        fflush(stdout);
      }
      for (int in_place = 0; in_place < 2; in_place++, halves++) total += measure(count, bytes, in_place, &failed_checks);
      if (rank == 0) printf("\n");
    }
  }
  if (rank == 0) {
    printf("# Out of bounds values : %ld %s\n", failed_checks, failed_checks ? "FAILED" : "OK");
    printf("# Avg bus bandwidth    : %g\n#\n# Collective test concluded: %s\n", total / halves, names[kind]);
    fflush(stdout);
  }
  MPI_Finalize();
  return failed_checks ? 7 : 0;
}
