/// \file
/// A handle to numbers that a back end holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "halp/emu/block_layout.hpp"
#include "halp/emu/error.hpp"
#include "halp/numerics/precision.hpp"
#include "halp/numerics/shape.hpp"

namespace halp {

/// What a tensor is for. The inner loop's `values` must be in a working format; the rest need not.
enum class Contents : std::uint8_t {
  values,       ///< Weights, activations, gradients, momenta, deltas and copies of centres.
  data,         ///< Examples as they were read. The inner loop rounds them first.
  indices,      ///< Labels, masks, counters and factors, which are exact in any run.
  accumulator,  ///< A product's sums on their way to being rounded: the registers of a GEMM.
  measurement,  ///< A loss or a norm, which is reported and never fed back.
  master,       ///< Master weights and their momenta, which no product may read.
};

/// Blocks along the last dimension, in which a tensor of a block format is stored.
inline BlockLayout along_rows(const Shape& shape) { return {shape.rows(), shape.columns(), 1}; }

struct Storage;

/// Storage that is waiting to be used again. It lives while its Engine or any of its tensors does.
struct StoragePool {
  /// By size in bytes and width.
  std::unordered_map<std::size_t, std::vector<std::unique_ptr<Storage>>> idle;
  std::size_t bytes_in_use = 0;  ///< In the storage that is not idle.
};

/// A back end's memory for one tensor. Each back end derives its own, with the numbers and their
/// scale, so that neither has to be on the host.
struct Storage {
  virtual ~Storage() = default;

  Precision precision;                   ///< What a store does.
  Contents contents = Contents::values;  ///< What it is for.
  std::size_t size = 0;                  ///< The elements in use.
  BlockLayout blocks;                    ///< In a block format, how the elements were last stored.
  bool compact = false;                  ///< Whether it has one byte for each: see Engine::compact.

 private:
  friend class Engine;
  friend class Tensor;

  std::size_t handles_ = 0;  // Not atomic: a step copies thousands of handles, all on one thread.
  std::size_t bytes_ = 0;
  std::shared_ptr<StoragePool> pool_;                      // Only while it is in use.
  std::vector<std::unique_ptr<Storage>>* home_ = nullptr;  // Its list in the pool.
};

/// A dense array of numbers of one format, times a power of two. Copies share the numbers.
/// In a block format they are held with their blocks' scales multiplied in.
/// An Engine makes tensors, and only one thread at a time may use it or any of them.
class Tensor {
 public:
  /// No tensor.
  Tensor() = default;
  /// Another handle to the same numbers.
  Tensor(const Tensor& other)
      : storage_(other.storage_), offset_(other.offset_), shape_(other.shape_) {
    if (storage_ != nullptr) ++storage_->handles_;
  }
  /// Leaves the other with no tensor.
  Tensor(Tensor&& other) noexcept
      : storage_(std::exchange(other.storage_, nullptr)),
        offset_(other.offset_),
        shape_(other.shape_) {}
  /// Lets go of these numbers, and takes the other's.
  Tensor& operator=(Tensor other) noexcept {
    std::swap(storage_, other.storage_);
    offset_ = other.offset_;
    shape_ = other.shape_;
    return *this;
  }
  ~Tensor() {
    if (storage_ != nullptr && --storage_->handles_ == 0) give_back();
  }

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
    if (storage_ == nullptr) throw InputError("an operation was given no tensor");
    return *storage_;
  }
  /// For back ends: the place of the first element in the memory.
  std::size_t offset() const { return offset_; }

  /// The same numbers in another shape. \throws InputError if the sizes differ.
  Tensor reshaped(const Shape& shape) const;
  /// `count` entries of the first dimension. \throws InputError if they are not all there.
  Tensor slice(std::size_t first, std::size_t count) const;

 private:
  friend class Engine;

  void give_back() noexcept;

  Storage* storage_ = nullptr;
  std::size_t offset_ = 0;
  Shape shape_;
};

}  // namespace halp
