#include "halp/nn/linear.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"
#include "kernels.hpp"

namespace halp {
namespace {

/// Whether the last few dimensions of `shape` hold exactly `size` numbers.
bool ends_in(const Shape& shape, std::size_t size) {
  std::size_t product = 1;
  for (std::size_t axis = shape.rank(); axis > 0 && product < size;) product *= shape[--axis];
  return product == size;
}

Value transposed(Pass& pass, const Value& x) {
  const Shape shape{x.shape()[1], x.shape()[0]};
  if (shape[0] == 1 || shape[1] == 1) return x.reshaped(shape);
  return pass.swap_axes(x.reshaped({shape[1], shape[0], 1})).reshaped(shape);
}

}  // namespace

Linear::Linear(const std::string& name, Parameters& parameters, const Shape& example,
               std::size_t outputs)
    : Layer(name), inputs_(example.size()) {
  if (inputs_ == 0) {
    throw InputError(fmt::format("{} cannot take examples of shape {}", name, example.text()));
  }
  // PyTorch flattens an image a channel at a time. Here it lies a pixel at a time.
  const std::size_t channels = example.rank() == 3 ? example[2] : 1;
  Layout layout;
  if (channels > 1) layout = {.view = {outputs, inputs_ / channels, channels}, .axes = {0, 2, 1}};
  const auto drawn = parameters.fan_in_uniform(outputs * inputs_, inputs_);
  weight_ =
      parameters.add(name + ".weight", {outputs, inputs_}, layout.from_pytorch(drawn), layout);
  bias_ = parameters.add(name + ".bias", {outputs}, parameters.fan_in_uniform(outputs, inputs_));
}

void Linear::expect_sparse(Pass& pass, const Coordinates& places) {
  expected_ = {{}, pass.input(places.rows), pass.input(places.columns), places.height, inputs_};
}

Value Linear::output(Pass& pass, const Value& x) {
  sparse_x_ = std::exchange(expected_, {});
  if (sparse_x_) {
    sparse_x_->nonzeros = x;
    return pass.matmul_sparse(*sparse_x_, pass.parameter(weight_), true, pass.parameter(bias_));
  }
  if (!ends_in(x.shape(), inputs_)) {
    throw InputError(fmt::format("{} takes examples of {} numbers, not a batch of shape {}", name(),
                                 inputs_, x.shape().text()));
  }
  input_shape_ = x.shape();
  x_ = x.reshaped({x.shape().size() / inputs_, inputs_});
  // y = x·Wᵀ + b
  return pass.matmul(x_, pass.parameter(weight_), {.b = true}, pass.parameter(bias_));
}

Value Linear::input_gradient(Pass& pass, const Value& dy) {
  const Value x = std::exchange(x_, {});
  // dW = dyᵀ·x, db = Σ dy
  pass.add_gradient(weight_, sparse_x_
                                 ? transposed(pass, pass.matmul_sparse(sparse_x_->transposed(), dy))
                                 : pass.matmul(dy, x, {.a = true}));
  pass.add_gradient(bias_, pass.map(kernels::sum_rows(), {dy}));
  // dx = dy·W
  return x.moves() ? pass.matmul(dy, pass.parameter(weight_)).reshaped(input_shape_) : Value();
}

}  // namespace halp
