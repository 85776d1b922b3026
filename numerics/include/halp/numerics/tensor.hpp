/// \file
/// A handle to numbers that a back end holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "halp/emu/error.hpp"
#include "halp/numerics/precision.hpp"
#include "halp/numerics/shape.hpp"

namespace halp {

/// What a tensor is for. The inner loop's `values` must be in a working format; the rest need not.
enum class Contents : std::uint8_t {
  values,       ///< Weights, activations, gradients, momenta, deltas and copies of centres.
  data,         ///< Examples as they were read. The inner loop rounds them first.
  indices,      ///< Labels and masks, which are exact in any run.
  accumulator,  ///< A product's sums on their way to being rounded: the registers of a GEMM.
  measurement,  ///< A loss or a norm, which is reported and never fed back.
};

/// A back end's memory for one tensor. Each back end derives its own, with the numbers and their
/// scale, so that neither has to be on the host.
struct Storage {
  virtual ~Storage() = default;

  Precision precision;                   ///< What a store does.
  Contents contents = Contents::values;  ///< What it is for.
  std::size_t size = 0;                  ///< The elements in use.
};

/// A dense array of numbers of one format, times a power of two. Copies share the numbers.
class Tensor {
 public:
  /// No tensor.
  Tensor() = default;
  /// All of `storage`, which must hold as many elements as `shape`.
  Tensor(std::shared_ptr<Storage> storage, const Shape& shape)
      : storage_(std::move(storage)), shape_(shape) {}

  /// Whether there is a tensor.
  explicit operator bool() const { return storage_ != nullptr; }
  /// The dimensions.
  const Shape& shape() const { return shape_; }
  /// The number of elements.
  std::size_t size() const { return shape_.size(); }
  /// What a store does.
  const Precision& precision() const { return storage().precision; }
  /// What the tensor is for.
  Contents contents() const { return storage().contents; }
  /// For back ends: the memory. \throws InputError if there is no tensor.
  Storage& storage() const {
    if (!storage_) throw InputError("an operation was given no tensor");
    return *storage_;
  }
  /// For back ends: the place of the first element in the memory.
  std::size_t offset() const { return offset_; }

  /// The same numbers in another shape. \throws InputError if the sizes differ.
  Tensor reshaped(const Shape& shape) const;
  /// `count` entries of the first dimension. \throws InputError if they are not all there.
  Tensor slice(std::size_t first, std::size_t count) const;

 private:
  std::shared_ptr<Storage> storage_;
  std::size_t offset_ = 0;
  Shape shape_;
};

}  // namespace halp
