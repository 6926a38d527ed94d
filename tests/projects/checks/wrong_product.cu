/* Preloaded, it changes one bit of one cell in the matrix product whose number is $WRONG_PRODUCT, or in all. */
#include <cublas_v2.h>
#include <dlfcn.h>

#include <cstdlib>

__global__ void flip(unsigned *cells) { cells[12345] ^= 1u << 12; }

extern "C" cublasStatus_t cublasGemmEx(cublasHandle_t blas, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n,
                                       int k, const void *alpha, const void *a, cudaDataType a_type, int lda,
                                       const void *b, cudaDataType b_type, int ldb, const void *beta, void *c,
                                       cudaDataType c_type, int ldc, cublasComputeType_t type, cublasGemmAlgo_t algo) {
  using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void *,
                              const void *, cudaDataType, int, const void *, cudaDataType, int, const void *, void *,
                              cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
  static int calls;
  auto real = (Gemm *)dlsym(RTLD_NEXT, "cublasGemmEx");
  auto status = real(blas, a_op, b_op, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, type, algo);
  const char *wrong = getenv("WRONG_PRODUCT");
  if (++calls == atoi(wrong) || *wrong == 'a') flip<<<1, 1>>>((unsigned *)c);
  return status;
}
