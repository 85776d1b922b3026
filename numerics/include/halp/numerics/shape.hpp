/// \file
/// The dimensions of a tensor.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <string>

namespace halp {

/// Up to four dimensions, the last varying fastest. Most operations see a tensor as a matrix whose
/// columns are the last dimension and whose rows are all the others.
class Shape {
 public:
  /// The shape of a single number.
  Shape() = default;
  /// \throws InputError if there are more than four dimensions.
  Shape(std::initializer_list<std::size_t> dimensions);

  /// The number of dimensions.
  std::size_t rank() const { return rank_; }
  /// One dimension.
  std::size_t operator[](std::size_t axis) const { return dimensions_.at(axis); }
  /// The number of elements.
  std::size_t size() const {
    return dimensions_[0] * dimensions_[1] * dimensions_[2] * dimensions_[3];
  }
  /// The last dimension.
  std::size_t columns() const { return rank_ == 0 ? 1 : dimensions_[rank_ - 1]; }
  /// The product of all dimensions but the last.
  std::size_t rows() const {
    std::size_t product = 1;
    for (std::size_t axis = 0; axis + 1 < rank_; ++axis) product *= dimensions_[axis];
    return product;
  }
  /// This shape with one dimension replaced.
  Shape with(std::size_t axis, std::size_t dimension) const {
    Shape result = *this;
    result.dimensions_.at(axis) = dimension;
    return result;
  }
  /// Such as "[100, 784]".
  std::string text() const;

  /// Shapes are equal when their ranks and dimensions are.
  bool operator==(const Shape&) const = default;

 private:
  std::array<std::size_t, 4> dimensions_{1, 1, 1, 1};
  std::size_t rank_ = 0;
};

}  // namespace halp
