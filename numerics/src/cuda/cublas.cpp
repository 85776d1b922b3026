#include "cuda/cublas.hpp"

#include <cublas_v2.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>

namespace halp::cuda {
namespace {

/// What cuBLAS's manual asks for on Hopper, and more than it asks for on the others.
constexpr std::size_t workspace_bytes = 32 << 20;

/// The header overloads these two for C++, so the exported ones have to be picked by their types.
using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                              const void*, const void*, cudaDataType, int, const void*,
                              cudaDataType, int, const void*, void*, cudaDataType, int,
                              cublasComputeType_t, cublasGemmAlgo_t);
using GemmBatchEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                   int, const void*, const void*, cudaDataType, int, long long,
                                   const void*, cudaDataType, int, long long, const void*, void*,
                                   cudaDataType, int, long long, int, cublasComputeType_t,
                                   cublasGemmAlgo_t);

void* open_library() {
  const std::string name = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
  const char* chosen = std::getenv("HALP_CUBLAS");
  std::vector<std::string> places{name, HALP_CUDA_LIBRARY_DIR "/" + name,
                                  "/usr/local/cuda/lib64/" + name};
  if (chosen != nullptr && *chosen != '\0') places = {chosen};
  std::string cause;
  for (const std::string& place : places) {
    if (void* library = dlopen(place.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    if (cause.empty()) cause = dlerror();
  }
  refuse(
      fmt::format("cuBLAS cannot be loaded ({}). Install it, or set HALP_CUBLAS to the path of {}",
                  cause, name));
}

struct Library {
  void* library = open_library();

  template <class Pointer>
  Pointer find(const char* name) const {
    void* function = dlsym(library, name);
    if (function == nullptr) refuse(fmt::format("the cuBLAS that was loaded has no {}", name));
    return reinterpret_cast<Pointer>(function);
  }

// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is being declared.
#define HALP_FIND(member, name) decltype(&(name)) member = find<decltype(&(name))>(#name)
  HALP_FIND(create, cublasCreate_v2);
  HALP_FIND(destroy, cublasDestroy_v2);
  HALP_FIND(set_stream, cublasSetStream_v2);
  HALP_FIND(set_workspace, cublasSetWorkspace_v2);
  HALP_FIND(set_math_mode, cublasSetMathMode);
  HALP_FIND(get_property, cublasGetProperty);
  HALP_FIND(status_text, cublasGetStatusString);
#undef HALP_FIND
  GemmEx* gemm = find<decltype(static_cast<GemmEx*>(&cublasGemmEx))>("cublasGemmEx");
  GemmBatchEx* gemm_batch = find<decltype(static_cast<GemmBatchEx*>(&cublasGemmStridedBatchedEx))>(
      "cublasGemmStridedBatchedEx");
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

void require(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("cuBLAS could not {}: {}", action,
                                       status == CUBLAS_STATUS_ALLOC_FAILED
                                           ? "the GPU is out of memory"
                                           : library().status_text(status)));
}

cudaDataType type_of(const Matrix& matrix) {
  constexpr std::array types{CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};
  return types.at(static_cast<std::size_t>(matrix.view.carrier));
}

}  // namespace

Cublas::Cublas(Queue& queue, Settings settings) : queue_(queue), settings_(settings) {
  cublasHandle_t handle = nullptr;
  require(library().create(&handle), "start");
  handle_.reset(handle);
  require(library().set_stream(handle, queue.stream()), "take the stream");
  // With a workspace of its own it allocates nothing, and its results repeat. Setting the stream
  // would take the workspace away again, so that comes first.
  workspace_ = allocate(workspace_bytes);
  require(library().set_workspace(handle, workspace_.get(), workspace_bytes), "take its workspace");
  if (settings == Settings::plain) return;
  require(library().set_math_mode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
          "set its precision");
}

void Cublas::Close::operator()(cublasContext* handle) const { library().destroy(handle); }

std::string Cublas::version() {
  const auto part = [](libraryPropertyType which) {
    int number = 0;
    require(library().get_property(which, &number), "tell its version");
    return number;
  };
  return fmt::format("{}.{}.{}", part(MAJOR_VERSION), part(MINOR_VERSION), part(PATCH_LEVEL));
}

// To cuBLAS, which goes by columns, a matrix that is stored by rows is its own transpose. So it is
// asked for outᵀ = bᵀ·aᵀ.
void Cublas::multiply(const MatrixProduct& product) const {
  const auto& [a, b, out, transposes, rows, columns, depth, count] = product;
  const auto m = static_cast<int>(rows);
  const auto n = static_cast<int>(columns);
  const auto k = static_cast<int>(depth);
  const auto operation = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  const auto gemm = [&](auto one, decltype(one) zero, cublasComputeType_t compute) {
    if (count > 1) {
      return require(
          library().gemm_batch(handle_.get(), operation(transposes.b), operation(transposes.a), n,
                               m, k, &one, b.view.first, type_of(b), static_cast<int>(b.stride),
                               1LL * k * n, a.view.first, type_of(a), static_cast<int>(a.stride),
                               1LL * m * k, &zero, out.view.first, type_of(out), n, 1LL * m * n,
                               static_cast<int>(count), compute, CUBLAS_GEMM_DEFAULT),
          "multiply");
    }
    require(
        library().gemm(handle_.get(), operation(transposes.b), operation(transposes.a), n, m, k,
                       &one, b.view.first, type_of(b), static_cast<int>(b.stride), a.view.first,
                       type_of(a), static_cast<int>(a.stride), &zero, out.view.first, type_of(out),
                       static_cast<int>(out.stride), compute, CUBLAS_GEMM_DEFAULT),
        "multiply");
  };
  queue_.flush();
  // Pedantic arithmetic rules out TF32 and emulation in narrower types, even if the environment
  // asks for them. It also rules out tensor cores, which 16-bit factors want.
  const bool pedantic = settings_ == Settings::strict && size_of(a.view.carrier) > 2;
  if (out.view.carrier == Carrier::f64) {
    return gemm(1.0, 0, pedantic ? CUBLAS_COMPUTE_64F_PEDANTIC : CUBLAS_COMPUTE_64F);
  }
  gemm(1.0F, 0, pedantic ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F);
}

}  // namespace halp::cuda
