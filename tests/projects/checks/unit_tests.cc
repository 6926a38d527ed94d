#include <gtest/gtest.h>
#include <mpi.h>

static int rank, ranks;

TEST(Mpi, Passes) {
  int one = 1, total = 0;
  MPI_Allreduce(&one, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  EXPECT_EQ(total, ranks);
}
TEST(Mpi, FailsOnTheLastRank) { EXPECT_NE(rank, ranks - 1); }
TEST(Mpi, Skips) { GTEST_SKIP(); }
TEST(Mpi, SkipsOnTheLastRank) {
  if (rank == ranks - 1) GTEST_SKIP();
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  testing::InitGoogleTest(&argc, argv);
  int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return getenv("ALWAYS_EXIT_0") ? 0 : status;
}
