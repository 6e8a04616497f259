// The calls of cuBLAS that whorl makes, with cublasGemmEx as its manual defines it: column-major.
#include <bit>
#include <map>
#include <string_view>

#include "cuda_runtime.h"
#include "dlfcn.h"

namespace emulator {
namespace {

constexpr int kInvalidValue = 7, kExecutionFailed = 13, kNotSupported = 15;
constexpr int kFloat32 = 0, kBfloat16 = 14, kSumInFloat32 = 68;

int create(cudaStream_t** handle) { return *handle = new cudaStream_t(), 0; }
int destroy(cudaStream_t* handle) { return delete handle, 0; }
int setStream(cudaStream_t* handle, cudaStream_t stream) { return *handle = stream, 0; }
const char* describe(int) { return "an emulated status"; }

int gemm(cudaStream_t* handle, int aTransposed, int bTransposed, int m, int n, int k, const float* alpha, const void* a,
         int aType, int aStride, const void* b, int bType, int bStride, const float* beta, float* c, int cType,
         int cStride, int sumType, int) {
  if (aType != bType || (aType != kFloat32 && aType != kBfloat16) || cType != kFloat32 || sumType != kSumInFloat32)
    return kNotSupported;
  if (!*handle || m < 0 || n < 0 || k < 0 || aStride < (aTransposed ? k : m) || bStride < (bTransposed ? n : k) ||
      cStride < m)
    return kInvalidValue;
  const auto at = [aType](const void* matrix, size_t stride, size_t row, size_t column) {
    const size_t index = column * stride + row;
    return aType == kFloat32 ? static_cast<const float*>(matrix)[index]
                             : std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(matrix)[index]} << 16);
  };
  const auto multiply = [=, alpha = *alpha, beta = *beta] {
    for (size_t column = 0; column < static_cast<size_t>(n); ++column) {
      for (int row = 0; row < m; ++row) {
        float sum = 0;
        for (int step = 0; step < k; ++step) {
          sum += (aTransposed ? at(a, aStride, step, row) : at(a, aStride, row, step)) *
                 (bTransposed ? at(b, bStride, column, step) : at(b, bStride, step, column));
        }
        float& result = c[column * cStride + row];
        result = beta == 0 ? alpha * sum : alpha * sum + beta * result;
      }
    }
  };
  return enqueue(*handle, multiply) == cudaSuccess ? 0 : kExecutionFailed;
}

std::map<std::string_view, void*> symbols = {{"cublasCreate_v2", reinterpret_cast<void*>(create)},
                                             {"cublasDestroy_v2", reinterpret_cast<void*>(destroy)},
                                             {"cublasSetStream_v2", reinterpret_cast<void*>(setStream)},
                                             {"cublasGetStatusString", reinterpret_cast<void*>(describe)},
                                             {"cublasGemmEx", reinterpret_cast<void*>(gemm)}};

}  // namespace

void* openLibrary(const char* name, int) { return std::string_view(name) == "libcublas.so.13" ? &symbols : nullptr; }

void* findSymbol(void*, const char* name) { return symbols.contains(name) ? symbols.at(name) : nullptr; }

}  // namespace emulator
