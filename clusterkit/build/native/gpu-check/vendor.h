/* The little that differs between CUDA and HIP. GPU(Malloc) is cudaMalloc or hipMalloc. */
#pragma once

#ifdef __HIP__
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#include <rocblas/rocblas.h>
#define GPU(name) hip##name

using Blas = rocblas_handle;
inline int open_blas(Blas *blas) { return rocblas_create_handle(blas); }
inline int close_blas(Blas blas) { return rocblas_destroy_handle(blas); }
inline hipError_t allocate_pinned(void **memory, size_t bytes) { return hipHostMalloc(memory, bytes); }
inline hipError_t free_pinned(void *memory) { return hipHostFree(memory); }

inline int multiply(Blas blas, int side, const __half *a, const __half *b, float *c) {
  const float one = 1, zero = 0;
  const rocblas_datatype in = rocblas_datatype_f16_r, out = rocblas_datatype_f32_r;
  return rocblas_gemm_ex(blas, rocblas_operation_transpose, rocblas_operation_none, side, side, side, &one, a, in, side,
                         b, in, side, &zero, c, out, side, c, out, side, out, rocblas_gemm_algo_standard, 0, 0);
}
#else
#include <cublas_v2.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#define GPU(name) cuda##name

using Blas = cublasHandle_t;
inline int open_blas(Blas *blas) { return cublasCreate(blas); }
inline int close_blas(Blas blas) { return cublasDestroy(blas); }
inline cudaError_t allocate_pinned(void **memory, size_t bytes) { return cudaMallocHost(memory, bytes); }
inline cudaError_t free_pinned(void *memory) { return cudaFreeHost(memory); }

inline int multiply(Blas blas, int side, const __half *a, const __half *b, float *c) {
  const float one = 1, zero = 0;
  return cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, side, side, side, &one, a, CUDA_R_16F, side, b, CUDA_R_16F, side,
                      &zero, c, CUDA_R_32F, side, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}
#endif
