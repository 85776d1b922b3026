// cuBLAS, loaded when a GPU is first asked for, so that the program starts without it.
#pragma once

#include <memory>
#include <string>

#include "cuda/queue.hpp"

struct cublasContext;  // NOLINT(readability-identifier-naming): cuBLAS's own.

namespace halp::cuda {

/// A matrix that is stored row by row.
struct Matrix {
  View view;
  Index stride;  // From one row to the next.
};

/// out = a·b, for an m×k and a k×n matrix.
struct MatrixProduct {
  Matrix a, b, out;
  Transposes transposes;
  Index m, n, k;
  Index count = 1;  // With more, so many dense products, whose matrices follow each other.
};

class Cublas {
 public:
  enum class Settings : std::uint8_t {
    strict,  // Sums are never narrower than the result, and neither fp32 nor fp64 is emulated.
    plain,   // The library's defaults.
  };

  /// \throws InputError if the library cannot be loaded.
  Cublas(Queue& queue, Settings settings);

  /// Such as "13.0.2".
  static std::string version();

  /// Queues a product. The factors have one carrier. The result is f64 if that is, and else f32.
  void multiply(const MatrixProduct& product) const;

 private:
  struct Close {
    void operator()(cublasContext* handle) const;
  };

  Queue& queue_;
  Settings settings_;
  Memory workspace_;
  std::unique_ptr<cublasContext, Close> handle_;
};

}  // namespace halp::cuda
