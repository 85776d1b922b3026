#include "halp/numerics/tensor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "halp/emu/error.hpp"

namespace halp {

Shape::Shape(std::initializer_list<std::size_t> dimensions) : rank_(dimensions.size()) {
  if (rank_ > dimensions_.size()) {
    throw InputError(fmt::format("a shape has at most 4 dimensions, not {}", rank_));
  }
  std::copy(dimensions.begin(), dimensions.end(), dimensions_.begin());
}

std::string Shape::text() const {
  return fmt::format("[{}]", fmt::join(dimensions_.data(), dimensions_.data() + rank_, ", "));
}

void Tensor::give_back() noexcept {
  // If this was the pool's last holder, both go at the closing brace.
  const std::shared_ptr<StoragePool> pool = std::move(storage_->pool_);
  pool->bytes_in_use -= storage_->bytes_;
  storage_->home_->emplace_back(storage_);
}

Tensor Tensor::reshaped(const Shape& shape) const {
  if (shape.size() != size()) {
    throw InputError(fmt::format("cannot reshape {} to {}", shape_.text(), shape.text()));
  }
  Tensor result = *this;
  result.shape_ = shape;
  return result;
}

Tensor Tensor::slice(std::size_t first, std::size_t count) const {
  if (shape_.rank() == 0 || count == 0 || count > shape_[0] || first > shape_[0] - count) {
    throw InputError(
        fmt::format("cannot take {} entries from {} on of {}", count, first, shape_.text()));
  }
  Tensor result = *this;
  result.offset_ += first * (size() / shape_[0]);
  result.shape_ = shape_.with(0, count);
  return result;
}

}  // namespace halp
