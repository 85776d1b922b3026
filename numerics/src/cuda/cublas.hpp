// cuBLAS, loaded when a GPU is first asked for, so that the program starts without it.
#pragma once

#include <memory>
#include <string>

#include "cuda/memory.hpp"

struct cublasContext;  // NOLINT(readability-identifier-naming): cuBLAS's own.

namespace halp::cuda {

/// out = a·b, for an m×k and a k×n matrix, all stored row by row.
struct MatrixProduct {
  View a, b, out;
  Transposes transposes;
  Index m, n, k;
};

class Cublas {
 public:
  enum class Settings : std::uint8_t {
    strict,  // Sums are never narrower than the result, and fp32 factors never become TF32.
    plain,   // The library's defaults.
  };

  /// \throws InputError if the library cannot be loaded.
  Cublas(const Gpu& gpu, Settings settings);

  /// Such as "13.0.2".
  static std::string version();

  /// Queues a product. The factors have one carrier. The result is f64 if that is, and else f32.
  void multiply(const MatrixProduct& product) const;

 private:
  struct Close {
    void operator()(cublasContext* handle) const;
  };

  Settings settings_;
  Memory workspace_;
  std::unique_ptr<cublasContext, Close> handle_;
};

}  // namespace halp::cuda
