// The stand-in's cuBLAS. Matrices go by columns, and are known only by the arguments of a call.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cuda/stand_in/machine.hpp"
#include "halp/emu/accumulate.hpp"
#include "halp/emu/array.hpp"

struct cublasContext {  // NOLINT(readability-identifier-naming): cuBLAS's name.
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

namespace halp::stand_in {
namespace {

Format format_of(cudaDataType type) {
  if (type == CUDA_R_16F) return formats::fp16;
  if (type == CUDA_R_16BF) return formats::bf16;
  return type == CUDA_R_32F ? formats::fp32 : formats::fp64;
}

/// A matrix of `rows` by `columns` once `operation` has been applied to it.
struct Matrix {
  const void* first;
  cudaDataType type;
  std::size_t leading;
  cublasOperation_t operation;
  std::size_t rows, columns;

  std::size_t place(std::size_t i, std::size_t j) const {
    return operation == CUBLAS_OP_N ? i + j * leading : j + i * leading;
  }
  std::size_t extent() const { return place(rows - 1, columns - 1) + 1; }
  bool is_valid() const { return leading >= (operation == CUBLAS_OP_N ? rows : columns); }
  std::size_t bytes(std::size_t count) const {
    return count * static_cast<std::size_t>(format_of(type).bits() / 8);
  }
  bool is_aligned() const {
    return (reinterpret_cast<std::uintptr_t>(first) | bytes(leading)) % 16 == 0;
  }

  void require_usable() const {
    require_on_device(first, bytes(extent()));
    require(reinterpret_cast<std::uintptr_t>(first) % bytes(1) == 0, "a matrix is aligned");
  }

  /// The entries, column by column.
  template <class T>
  std::vector<T> read() const {
    require_usable();
    std::vector<T> stored(extent());
    if (format_of(type).bits() == 16) {
      decode(std::span(static_cast<const std::uint16_t*>(first), extent()), std::span(stored),
             format_of(type));
    } else {
      std::memcpy(stored.data(), first, extent() * sizeof(T));
    }
    if (sizeof(T) == 4 && settings().sums == Sums::broken_tf32)
      round(stored, stored, formats::tf32);
    std::vector<T> entries(rows * columns);
    for (std::size_t j = 0; j < columns; ++j) {
      for (std::size_t i = 0; i < rows; ++i) entries[i + j * rows] = stored[place(i, j)];
    }
    return entries;
  }
};

#if defined(__x86_64__) && !defined(__clang__)  // Clang clones no templates.
#define HALP_WITH_FMA __attribute__((target_clones("fma", "default")))
#else
#define HALP_WITH_FMA
#endif

/// One column of the product, summed in turn over `count` columns of a.
template <class T>
HALP_WITH_FMA void add_columns(const T* a, const T* b, std::size_t count, std::vector<T>& sums) {
  for (std::size_t p = 0; p < count; ++p, a += sums.size()) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = std::fma(a[i], b[p], sums[i]);
  }
}

template <class T>
std::vector<T> column(const Matrix& left, const T* a, const T* b) {
  const std::size_t m = left.rows;
  const std::size_t k = left.columns;
  const Format format = format_of(left.type);
  std::vector<T> sums(m);
  if (settings().sums != Sums::like_a_gpu) {
    add_columns(a, b, k, sums);
  } else if (format.bits() == 16) {
    const AccumulationPlan plan = plan_accumulation({.cores = TensorCores::h100}, format, format);
    for (std::size_t i = 0; i < m; ++i) {
      sums[i] = static_cast<T>(dot_product(
          plan, k, [&](std::size_t p) { return a[i + p * m]; },
          [&](std::size_t p) { return b[p]; }));
    }
  } else {
    add_columns(a + k / 2 * m, b + k / 2, k - k / 2, sums);
    add_columns(a, b, k / 2, sums);
  }
  return sums;
}

template <class T>
void multiply(T alpha, const Matrix& a, const Matrix& b, T beta, const Matrix& c) {
  const std::vector<T> left = a.read<T>();
  const std::vector<T> right = b.read<T>();
  c.require_usable();
  T* const out = static_cast<T*>(const_cast<void*>(c.first));
  for (std::size_t j = 0; j < c.columns; ++j) {
    const std::vector<T> sums = column(a, left.data(), right.data() + j * b.rows);
    for (std::size_t i = 0; i < c.rows; ++i) {
      T& entry = out[c.place(i, j)];
      entry = beta == 0 ? alpha * sums[i] : alpha * sums[i] + beta * entry;
    }
  }
}

/// The rows of cublasGemmEx's table of types that have 32-bit or 64-bit results.
bool is_supported(cudaDataType factors, cudaDataType result, cublasComputeType_t compute) {
  if (compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_64F_PEDANTIC) {
    return factors == CUDA_R_64F && result == CUDA_R_64F;
  }
  return (compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC) &&
         result == CUDA_R_32F &&
         (factors == CUDA_R_16F || factors == CUDA_R_32F ||
          (factors == CUDA_R_16BF && settings().capability >= 80));
}

}  // namespace
}  // namespace halp::stand_in

using namespace halp::stand_in;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  cudaDeviceSynchronize();
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

// As documented, this also takes the workspace away.
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {.stream = stream, .math = handle->math};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) return CUBLAS_STATUS_INVALID_VALUE;
  handle->workspace = workspace;
  handle->workspace_bytes = bytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
  handle->math = math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetProperty(libraryPropertyType which, int* value) {
  *value = which == MAJOR_VERSION ? CUBLAS_VER_MAJOR : 99;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "invalid value";
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int a_leading, const void* b,
                            cudaDataType b_type, int b_leading, const void* beta, void* c,
                            cudaDataType c_type, int c_leading, cublasComputeType_t compute,
                            cublasGemmAlgo_t /*algorithm*/) {
  if (std::min({m, n, k, a_leading, b_leading, c_leading}) < 1) return CUBLAS_STATUS_INVALID_VALUE;
  const auto size = [](int count) { return static_cast<std::size_t>(count); };
  const Matrix left{a, a_type, size(a_leading), a_operation, size(m), size(k)};
  const Matrix right{b, b_type, size(b_leading), b_operation, size(k), size(n)};
  const Matrix result{c, c_type, size(c_leading), CUBLAS_OP_N, size(m), size(n)};
  if (!left.is_valid() || !right.is_valid() || !result.is_valid())
    return CUBLAS_STATUS_INVALID_VALUE;
  if (a_type != b_type || !is_supported(a_type, c_type, compute))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  record().last_gemm = Gemm{a_type, c_type, compute, handle->math, handle->workspace != nullptr};
  ++record().launches;
  ++record().gemms;
  const bool aligned = left.is_aligned() && right.is_aligned() && result.is_aligned();
  record().unaligned_gemms += format_of(a_type).bits() == 16 && !aligned ? 1 : 0;
  record().bytes_moved += left.bytes(size(m) * size(k)) + right.bytes(size(k) * size(n)) +
                          result.bytes(size(m) * size(n));
  if (settings().idle) return CUBLAS_STATUS_SUCCESS;
  // The scalars are of the compute type, and are read at once.
  const auto queue = [&]<class T>(const T* first, const T* second) {
    enqueue(handle->stream, [=, context = *handle, x = *first, y = *second] {
      if (context.workspace != nullptr)
        require_on_device(context.workspace, context.workspace_bytes);
      multiply(x, left, right, y, result);
    });
    return CUBLAS_STATUS_SUCCESS;
  };
  return c_type == CUDA_R_64F
             ? queue(static_cast<const double*>(alpha), static_cast<const double*>(beta))
             : queue(static_cast<const float*>(alpha), static_cast<const float*>(beta));
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int a_leading, long long a_step, const void* b,
                                          cudaDataType b_type, int b_leading, long long b_step,
                                          const void* beta, void* c, cudaDataType c_type,
                                          int c_leading, long long c_step, int count,
                                          cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  const auto at = [](const void* first, cudaDataType type, long long elements) {
    return static_cast<std::byte*>(const_cast<void*>(first)) +
           elements * format_of(type).bits() / 8;
  };
  const auto launches = record().launches;
  for (int i = 0; i < count; ++i) {
    const cublasStatus_t status =
        cublasGemmEx(handle, a_operation, b_operation, m, n, k, alpha, at(a, a_type, i * a_step),
                     a_type, a_leading, at(b, b_type, i * b_step), b_type, b_leading, beta,
                     at(c, c_type, i * c_step), c_type, c_leading, compute, algorithm);
    if (status != CUBLAS_STATUS_SUCCESS) return status;
  }
  record().launches = launches + 1;
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
