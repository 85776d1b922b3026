/// \file
/// A model's trainable tensors, and the values from which they start.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "halp/numerics/pass.hpp"

namespace halp {

/// The dimensions of a shape, as a list.
std::vector<std::size_t> dims_of(const Shape& shape);

/// How PyTorch holds a tensor, which halp may store in another order. In NumPy's terms it is
///
///     values.reshape(view).transpose(axes).reshape(dims)
///
/// where `values` are as halp stores them. Without `axes` the order is the same.
struct Layout {
  std::vector<std::size_t> dims{};  ///< Its dimensions there. By default they are its shape.
  std::vector<std::size_t> view{};  ///< The stored values as an array.
  std::vector<std::size_t> axes{};  ///< The axes of that array, in PyTorch's order.
  /// Its keys in a state_dict: by default its name. A weight that layers share has several.
  std::vector<std::string> keys{};

  /// Stored values in PyTorch's order.
  std::vector<double> to_pytorch(std::span<const double> stored) const;
  /// The inverse.
  std::vector<double> from_pytorch(std::span<const double> values) const;
};

/// One trainable tensor. The solver holds its values.
struct Parameter {
  std::string name;             ///< Such as "linear.weight".
  Shape shape;                  ///< Its dimensions.
  std::vector<double> initial;  ///< Where training starts.
  Layout layout{};              ///< For weights that come in or go out. Parameters fills it in.
};

/// The parameters of a model, in the order in which its layers were made.
///
/// Initial values are drawn as the original simulator's PyTorch drew them, so a seed gives the same
/// start there and here, under every solver.
class Parameters {
 public:
  /// No parameters yet.
  explicit Parameters(std::uint32_t seed) : generator_(seed) {}

  /// Adds a parameter, or while frozen a buffer. \throws InputError if the sizes differ.
  Slot add(std::string name, const Shape& shape, std::vector<double> initial, Layout layout = {});
  /// Adds a tensor that is not trained. \throws InputError if the sizes differ.
  Slot add_buffer(std::string name, const Shape& shape, std::vector<double> initial,
                  Layout layout = {});
  /// Gives a tensor one more of Layout::keys.
  void add_key(Slot slot, std::string key) {
    (slot.trained ? list_ : buffers_).at(slot.index).layout.keys.push_back(std::move(key));
  }
  /// Says whether the parameters that are added from now on are to stay as they start.
  void freeze(bool frozen) { frozen_ = frozen; }

  /// The next `count` standard normal draws, rounded to fp32. These are not PyTorch's.
  std::vector<double> normal(std::size_t count);
  /// The next `count` draws from [low, high), computed in fp32.
  std::vector<double> uniform(std::size_t count, double low, double high);
  /// The next `count` draws from ±1/√fan_in.
  std::vector<double> fan_in_uniform(std::size_t count, std::size_t fan_in);

  /// The tensors that are trained.
  std::span<const Parameter> list() const { return list_; }
  /// Those that are not: running statistics, and frozen weights.
  std::span<const Parameter> buffers() const { return buffers_; }

 private:
  std::mt19937 generator_;
  std::vector<Parameter> list_;
  std::vector<Parameter> buffers_;
  bool frozen_ = false;
};

}  // namespace halp
