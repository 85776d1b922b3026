/// \file
/// Rounding, transforms and products of memory that the caller owns, on the CPU or on a GPU.
///
/// A Backend keeps tensors of its own for a whole run. An ArrayDevice instead serves a program that
/// has its own, such as PyTorch. Both kinds of device give the same bits.
#pragma once

#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>

#include "halp/emu/accumulate.hpp"
#include "halp/emu/hadamard.hpp"
#include "halp/emu/quantize.hpp"

namespace halp {

/// A stack of left or right factors: [count, rows, k], or if transposed [count, k, rows].
struct StackFactor {
  const void* elements = nullptr;  ///< Floats or doubles.
  bool wide = false;               ///< Whether they are doubles.
  bool transposed = false;         ///< Whether the sums run down the matrices.
  const double* scales = nullptr;  ///< If not null, the scale of each of `tiles`.
  TileLayout tiles{};              ///< As QuantizeCall had them.

  /// Where a term of a row lies. Each matrix has `rows` rows of k terms.
  HALP_INLINE constexpr std::size_t place(std::size_t matrix, std::size_t row, std::size_t term,
                                          std::size_t rows, std::size_t k) const {
    return matrix * rows * k + (transposed ? term * rows + row : row * k + term);
  }
  /// The element that lies there.
  HALP_INLINE double element(std::size_t place) const {
    return wide ? static_cast<const double*>(elements)[place]
                : static_cast<const float*>(elements)[place];
  }
  /// Its scale.
  HALP_INLINE constexpr double scale(std::size_t place) const {
    return scales != nullptr ? scales[tiles.tile_of(place)] : 1;
  }
};

/// The products a·bᵀ of two stacks, as [count, m, n].
///
/// If a factor has scales, each *run* of terms is summed from zero, and then
/// total ← total + (a's scale · b's scale)·sum. Each of those steps rounds to the result's type.
struct StackProduct {
  StackFactor a{};      ///< It has m rows.
  StackFactor b{};      ///< It has n rows.
  void* out = nullptr;  ///< The results.
  bool wide = false;    ///< Whether those are doubles, as they are if a factor is.
  std::size_t m = 0;    ///< At least 1.
  std::size_t n = 0;    ///< At least 1.
  std::size_t k = 0;    ///< The terms of a sum: at least 1.
  std::size_t run = 0;  ///< The terms of a run, within which no scale changes.
  /// The accumulator. Without one, a sum is a chain of fused multiply-adds in the result's type.
  std::optional<AccumulationPlan> plan{};
  RandomStream random{0};  ///< For a stochastic accumulator.

  /// Whether the sums are cut into runs.
  HALP_INLINE constexpr bool scaled() const { return a.scales != nullptr || b.scales != nullptr; }
  /// The random bits of one matrix's run, by its first term.
  HALP_HOST_DEVICE constexpr RandomStream stream(std::size_t matrix, std::size_t term) const {
    const RandomStream own = random.fork(matrix).fork(2);
    return term == 0 ? own : own.fork(term);
  }

  /// The definition of one result. `T` is its type.
  template <class T>
  HALP_HOST_DEVICE T element(std::size_t matrix, std::size_t i, std::size_t j) const {
    T total = 0;
    for (std::size_t begin = 0; begin < k; begin += run) {
      const auto left = [&](std::size_t p) { return a.place(matrix, i, begin + p, m, k); };
      const auto right = [&](std::size_t p) { return b.place(matrix, j, begin + p, n, k); };
      const auto x = [&](std::size_t p) { return a.element(left(p)); };
      const auto y = [&](std::size_t p) { return b.element(right(p)); };
      const std::size_t count = k - begin < run ? k - begin : run;
      T sum = 0;
      if (plan) {
        sum = static_cast<T>(dot_product(*plan, count, x, y, 0, stream(matrix, begin), i * n + j));
      } else {
        for (std::size_t p = 0; p < count; ++p) {
          sum = std::fma(static_cast<T>(x(p)), static_cast<T>(y(p)), sum);
        }
      }
      if (!scaled()) return sum;
      total += static_cast<T>(a.scale(left(0))) * static_cast<T>(b.scale(right(0))) * sum;
    }
    return total;
  }
};

/// \throws InputError unless the product's parts fit together.
void require_valid(const StackProduct& product);

/// Where such calls are done. A GPU's are only queued: none waits, allocates, or copies to the
/// host. One thread at a time may use a device. Each call throws InputError if it is not valid.
class ArrayDevice {
 public:
  virtual ~ArrayDevice() = default;

  /// The device's memory that quantize() needs for this layout, and find_amax() for one tile.
  virtual std::size_t scratch_bytes(const TileLayout& layout) const = 0;

  /// Does the call. `scratch` is aligned as a double is.
  virtual void quantize(const QuantizeCall& call, void* scratch) = 0;
  /// Writes the greatest magnitude of `size` floats or doubles to `amax`, passing over NaNs.
  virtual void find_amax(const void* values, bool wide, std::size_t size, double* amax,
                         void* scratch) = 0;
  /// Does the call.
  virtual void transform(const TransformCall& call) = 0;
  /// Computes `count` matrices of the product, from number `first` on.
  virtual void multiply(const StackProduct& product, std::size_t first, std::size_t count) = 0;
};

/// The CPU, with this many threads, or with 0 as many as make_cpu_backend() would take.
std::unique_ptr<ArrayDevice> make_cpu_array_device(int threads = 0);

/// The GPU of this number. Its work goes to `stream`, a `cudaStream_t` that the caller keeps alive.
/// Each call makes it the thread's current device. \throws InputError if no GPU can be used.
std::unique_ptr<ArrayDevice> make_cuda_array_device(int device, void* stream);

}  // namespace halp
