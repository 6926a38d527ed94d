/* Times each GPU's matrix product, memory and copies to and from the host, and verifies every result.
   Usage: gpu_check [SECONDS], for which each GPU multiplies. It needs 2 GiB of a GPU's memory. */
#include <sched.h>

#include <cctype>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "vendor.h"

constexpr int SIDE = 8192, BLOCKS = 4096, THREADS = 256;
constexpr size_t CELLS = size_t(SIDE) * SIDE;
constexpr size_t MEMORY_WORDS = 1 << 28;  // far more than any cache holds
constexpr size_t HOST_WORDS = 1 << 26;
constexpr double COPY_SECONDS = 0.25;

static int gpu;
static bool any_wrong;

static void require(int status, const char *call) {
  if (status == 0) return;
  GPU(Error_t) error = GPU(GetLastError)();
  printf("GPU %d failed: %s gave %d: %s\n", gpu, call, status, error ? GPU(GetErrorString)(error) : "see the BLAS's codes");
  exit(2);
}
#define REQUIRE(call) require(call, #call)

template <typename Item>
struct Buffer {
  Item *items;
  explicit Buffer(size_t count) { REQUIRE(GPU(Malloc)(&items, count * sizeof(Item))); }
  ~Buffer() { (void)GPU(Free)(items); }
};

__host__ __device__ inline uint32_t scrambled(uint32_t number) {
  number = (number ^ number >> 16) * 0x9e3779b1u;
  number = (number ^ number >> 15) * 0x85ebca77u;
  return number ^ number >> 13;
}

/* Whole numbers from -31 to 31, so that every sum of products is exact in a float, in whatever order it is added. */
__host__ __device__ inline int cell(int matrix, size_t index) { return int(scrambled(2 * index + matrix) % 63) - 31; }

#define FOR_EACH(index, count) \
  for (size_t index = blockIdx.x * THREADS + threadIdx.x; index < (count); index += BLOCKS * THREADS)

__global__ void fill_whole(__half *cells, int matrix) { FOR_EACH(at, CELLS) cells[at] = __int2half_rn(cell(matrix, at)); }

/* Nearly normal, as a model's weights are. Simpler values draw less power, and multiply a sixth faster. */
__global__ void fill_normal(__half *cells, int matrix) {
  FOR_EACH(at, CELLS) {
    float sum = -2;
    for (int term = 0; term < 4; term++) sum += scrambled(8 * at + 4 * matrix + term) * 0x1p-32f;
    cells[at] = __float2half(sum * 1.732f);
  }
}

__global__ void fill_words(uint32_t *words, size_t count) { FOR_EACH(at, count) words[at] = scrambled(at); }

/* It spoils each word, so that the next pass must write them all. */
__global__ void compare_and_spoil(uint32_t *found, const uint32_t *right, size_t count, unsigned long long *wrong) {
  FOR_EACH(at, count) {
    if (found[at] != right[at]) atomicAdd(wrong, 1ull);
    found[at] = ~right[at];
  }
}

/* Counts the words that differ, over many passes. */
class Comparison {
  Buffer<unsigned long long> total{1};

 public:
  Comparison() { REQUIRE(GPU(Memset)(total.items, 0, sizeof *total.items)); }
  void add(void *found, const void *right, size_t words) {
    compare_and_spoil<<<BLOCKS, THREADS>>>((uint32_t *)found, (const uint32_t *)right, words, total.items);
    REQUIRE(GPU(GetLastError)());
  }
  unsigned long long wrong() {
    unsigned long long count;
    REQUIRE(GPU(Memcpy)(&count, total.items, sizeof count, GPU(MemcpyDeviceToHost)));
    return count;
  }
};

struct Times {
  double mean, best;
};

/* Times passes of `work`, in seconds. `verify` follows each pass, outside its time. */
template <typename Work, typename Verify>
static Times timed(double duration, Work work, Verify verify) {
  GPU(Event_t) start, end;
  REQUIRE(GPU(EventCreate)(&start));
  REQUIRE(GPU(EventCreate)(&end));
  double total = 0, best = INFINITY;
  long passes = 0;
  work();  // warms up
  verify();
  for (; total < duration; passes++) {
    float milliseconds;
    REQUIRE(GPU(EventRecord)(start, 0));
    work();
    REQUIRE(GPU(EventRecord)(end, 0));
    verify();  // the GPU is still at it while the next pass is queued
    REQUIRE(GPU(EventSynchronize)(end));
    REQUIRE(GPU(EventElapsedTime)(&milliseconds, start, end));
    total += milliseconds / 1e3;
    best = std::fmin(best, milliseconds / 1e3);
  }
  return {total / passes, best};
}

static void report(const char *test, double rate, const char *unit, unsigned long long wrong) {
  printf("GPU %d %s: %.1f %s, %llu wrong\n", gpu, test, rate, unit, wrong);
  any_wrong |= wrong > 0;
}

/* Freivalds' test, on the CPU: C w must be A'(B w) for weights w. One wrong cell always shows. Matrices are by columns. */
static unsigned long long wrong_rows(const std::vector<float> &product) {
  static std::vector<uint64_t> right;
  auto weight = [](size_t column) { return uint64_t(scrambled(column)) | 1; };
  if (right.empty()) {
    std::vector<uint64_t> weighted(SIDE);
    right.resize(SIDE);
    for (size_t at = 0; at < CELLS; at++) weighted[at % SIDE] += cell(1, at) * weight(at / SIDE);
    for (size_t at = 0; at < CELLS; at++) right[at / SIDE] += cell(0, at) * weighted[at % SIDE];
  }
  std::vector<uint64_t> sums(SIDE);
  unsigned long long wrong = 0;
  for (size_t at = 0; at < CELLS; at++) {
    bool is_whole = std::fabs(product[at]) < 1 << 24 && product[at] == int(product[at]);
    if (is_whole) sums[at % SIDE] += int(product[at]) * weight(at / SIDE);
    wrong += !is_whole;
  }
  for (int row = 0; row < SIDE; row++) wrong += sums[row] != right[row];
  return wrong;
}

/* The CPU verifies an exact product. Then the timed ones, of other matrices, must all equal their first. */
static void check_matmul(double duration) {
  Buffer<__half> a(CELLS), b(CELLS);
  Buffer<float> first(CELLS), later(CELLS);
  Comparison comparison;
  Blas blas;
  REQUIRE(open_blas(&blas));
  fill_whole<<<BLOCKS, THREADS>>>(a.items, 0);
  fill_whole<<<BLOCKS, THREADS>>>(b.items, 1);
  REQUIRE(GPU(GetLastError)());
  REQUIRE(multiply(blas, SIDE, a.items, b.items, first.items));
  std::vector<float> copy(CELLS);
  REQUIRE(GPU(Memcpy)(copy.data(), first.items, CELLS * sizeof(float), GPU(MemcpyDeviceToHost)));
  unsigned long long wrong = wrong_rows(copy);
  fill_normal<<<BLOCKS, THREADS>>>(a.items, 0);
  fill_normal<<<BLOCKS, THREADS>>>(b.items, 1);
  REQUIRE(multiply(blas, SIDE, a.items, b.items, first.items));
  Times times = timed(
      duration, [&] { REQUIRE(multiply(blas, SIDE, a.items, b.items, later.items)); },
      [&] { comparison.add(later.items, first.items, CELLS); });
  report("matmul", 2.0 * SIDE * CELLS / times.mean / 1e12, "TFLOP/s", wrong + comparison.wrong());
  REQUIRE(close_blas(blas));
}

/* Returns the bytes a second of a copy's best pass: whatever else uses the host's memory only slows it. */
template <typename Verify>
static double copy_rate(uint32_t *to, const uint32_t *from, size_t words, Verify verify) {
  auto copy = [&] { REQUIRE(GPU(MemcpyAsync)(to, from, 4 * words, GPU(MemcpyDefault), 0)); };
  return 4 * words / timed(COPY_SECONDS, copy, verify).best;
}

static void check_copies() {
  Buffer<uint32_t> source(MEMORY_WORDS), target(MEMORY_WORDS);
  Comparison inside, to_gpu, to_host;
  uint32_t *host;
  REQUIRE(allocate_pinned((void **)&host, 4 * HOST_WORDS));
  fill_words<<<BLOCKS, THREADS>>>(source.items, MEMORY_WORDS);
  double rate = copy_rate(target.items, source.items, MEMORY_WORDS, [&] { inside.add(target.items, source.items, MEMORY_WORDS); });
  report("memory", 2 * rate / 1e9, "GB/s", inside.wrong());  // each byte is read, and written

  // The GPU fills the host's buffer, so that none of it lies in the CPU's cache.
  rate = copy_rate(host, source.items, HOST_WORDS, [&] {
    REQUIRE(GPU(MemcpyAsync)(target.items, host, 4 * HOST_WORDS, GPU(MemcpyDefault), 0));
    to_host.add(target.items, source.items, HOST_WORDS);
  });
  report("gpu-to-host", rate / 1e9, "GB/s", to_host.wrong());
  rate = copy_rate(target.items, host, HOST_WORDS, [&] { to_gpu.add(target.items, source.items, HOST_WORDS); });
  report("host-to-gpu", rate / 1e9, "GB/s", to_gpu.wrong());
  REQUIRE(free_pinned(host));
}

/* Host memory on the other socket would make copies slower, by chance. */
static void move_near(std::string bus, const cpu_set_t &allowed) {
  for (char &letter : bus) letter = tolower(letter);
  std::ifstream ranges("/sys/bus/pci/devices/" + bus + "/local_cpulist");
  cpu_set_t near;
  CPU_ZERO(&near);
  for (std::string range; getline(ranges, range, ',');) {
    int first = 0, last = -1;
    if (sscanf(range.c_str(), "%d-%d", &first, &last) == 1) last = first;
    for (int cpu = first; cpu <= last; cpu++) CPU_SET(cpu, &near);
  }
  CPU_AND(&near, &near, &allowed);
  sched_setaffinity(0, sizeof near, CPU_COUNT(&near) ? &near : &allowed);
}

int main(int argc, char **argv) {
  double duration = argc > 1 ? atof(argv[1]) : 3;
  if (argc > 2 || !(duration > 0)) return fprintf(stderr, "usage: gpu_check [SECONDS]\n"), 2;
  setlinebuf(stdout);
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  int count;
  REQUIRE(GPU(GetDeviceCount)(&count));
  printf("clusterkit's GPU check, on %d GPU%s\n", count, count == 1 ? "" : "s");
  for (gpu = 0; gpu < count; gpu++) {
    char bus[32];
    REQUIRE(GPU(SetDevice)(gpu));
    REQUIRE(GPU(DeviceGetPCIBusId)(bus, sizeof bus, gpu));
    printf("GPU %d is at %s\n", gpu, bus);
    move_near(bus, allowed);
    check_matmul(duration);
    check_copies();
  }
  return any_wrong;
}
