#include "host_tensor.hpp"

#include <cmath>
#include <numeric>

#include "halp/emu/block.hpp"
#include "halp/emu/block_array.hpp"

namespace halp {

void HostTensor::read(Engine& engine, const Tensor& tensor) {
  values.resize(tensor.size());
  scale = engine.backend().download(tensor, values);
  format = tensor.precision().format;
  columns = tensor.shape().columns();
  if (scale == 0) return;
  const double factor = std::ldexp(1.0, scale);
  for (double& x : values) x *= factor;
}

std::vector<double> HostTensor::elements() const {
  std::vector<double> result = values;
  const double whole = std::ldexp(unit, scale);
  if (whole != 1 && whole != 0) {
    for (double& x : result) x /= whole;
  }
  if (!format.blocks) return result;
  const BlockLayout layout{result.size() / columns, columns};
  const double factor = tensor_factor(largest_finite(result), format);
  for (std::size_t number = 0; number < layout.block_count(format); ++number) {
    const auto [first, count] = layout.block(number, format);
    const std::span block = std::span(result).subspan(first, count);
    const double shared = block_scale(largest_finite(block), format, factor).value;
    for (double& x : block) x /= shared > 0 ? shared : factor;
  }
  return result;
}

ExponentHistogram HostTensor::histogram(std::string name) const {
  ExponentHistogram result{std::move(name), format, scale};
  if (format.blocks || unit != 1) {
    result.add(elements());
  } else {
    result.add(values);
    if (result.top) *result.top -= scale;
  }
  return result;
}

void read_all(Engine& engine, std::span<const Tensor> from, HostTensors& to) {
  to.resize(from.size());
  for (std::size_t i = 0; i < from.size(); ++i) to[i].read(engine, from[i]);
}

HostTensors to_host(Engine& engine, std::span<const Tensor> tensors) {
  HostTensors result;
  read_all(engine, tensors, result);
  return result;
}

double norm(std::span<const double> values) {
  return std::sqrt(std::transform_reduce(values.begin(), values.end(), values.begin(), 0.0));
}

void add_multiple(std::span<double> a, double factor, std::span<const double> b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
}

}  // namespace halp
