// Takes over cuBLAS's products. Like the real ones, they launch through the driver.
// Each function declares only as many of its parameters as it reads.
#include "driver.h"

using namespace stand_in;

namespace {

constexpr int kBlasSuccess = 0, kBlasExecutionFailed = 13;

struct BlasHandle {
  cudaStream_t stream = nullptr;
};

Function single_gemm{
    "sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize64x64x8_stage3_warpsize1x4x1_ffma_execute_kernel__5x_"
    "cublas"};
Function double_gemm{
    "sm90_xmma_gemm_f64f64_f64f64_f64_nn_n_tilesize64x64x16_stage3_warpsize2x2x1_execute_kernel__5x_cublas"};
Function mixed_gemm{"nvjet_tst_128x64_64x8_1x2_h_bz_NNT"};
Function fused_gemm{"nvjet_tst_128x64_64x8_1x2_h_bz_bias_TNT"};
Function matrix_vector{"_Z13gemv2T_kernelIiffLi128ELi16EEvPKT0_PT1_T_"};
Function dot_product{"_Z10dot_kernelIfLi128ELi0EEvPKT_S2_PS0_"};

int launch_product(Function& function, cudaStream_t stream) {
  const CUresult result =
      DRIVER_CALL(cuLaunchKernel, launch(function, {132}, {256}, 0, nullptr, stream_of(stream)));
  return result == CUDA_SUCCESS ? kBlasSuccess : kBlasExecutionFailed;
}

}  // namespace

extern "C" {

int cublasCreate_v2(BlasHandle** handle) {
  *handle = new BlasHandle;
  return kBlasSuccess;
}

int cublasSetStream_v2(BlasHandle* handle, cudaStream_t stream) {
  handle->stream = stream;
  return kBlasSuccess;
}

#define PRODUCT(name, function) \
  int name(BlasHandle* handle) { return launch_product(function, handle->stream); }

PRODUCT(cublasSgemm_v2, single_gemm)
PRODUCT(cublasSgemmStridedBatched, single_gemm)
PRODUCT(cublasDgemm_v2, double_gemm)
PRODUCT(cublasDgemmStridedBatched, double_gemm)
PRODUCT(cublasSgemmEx, mixed_gemm)
PRODUCT(cublasGemmEx, mixed_gemm)
PRODUCT(cublasGemmStridedBatchedEx, mixed_gemm)
PRODUCT(cublasSgemv_v2, matrix_vector)
PRODUCT(cublasDgemv_v2, matrix_vector)
PRODUCT(cublasSdot_v2, dot_product)
PRODUCT(cublasDdot_v2, dot_product)
PRODUCT(cublasDotEx, dot_product)

size_t cublasLtGetVersion() { return 130100; }

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* found) {
  *found = 1;
  return kBlasSuccess;
}

int cublasLtMatmul(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*,
                   void*, size_t, cudaStream_t stream) {
  return launch_product(fused_gemm, stream);
}
}
