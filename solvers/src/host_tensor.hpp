// A tensor's numbers on the host, for measuring them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "halp/numerics/engine.hpp"
#include "halp/solvers/statistics.hpp"

namespace halp {

struct HostTensor {
  HostTensor() = default;
  HostTensor(Engine& engine, const Tensor& tensor) { read(engine, tensor); }

  /// Takes a tensor's numbers, into the memory that it has.
  void read(Engine& engine, const Tensor& tensor);
  /// The numbers over their scales, the tensor's and the blocks': to compare with the format.
  std::vector<double> elements() const;
  ExponentHistogram histogram(std::string name) const;

  std::vector<double> values;  // With the scale multiplied in.
  Format format = formats::fp64;
  int scale = 0;
  double unit = 1;  // Any further factor in the values, such as the inverse of a loss scale.
  std::size_t columns = 1;
};

using HostTensors = std::vector<HostTensor>;

void read_all(Engine& engine, std::span<const Tensor> from, HostTensors& to);
HostTensors to_host(Engine& engine, std::span<const Tensor> tensors);
double norm(std::span<const double> values);
/// a += factor·b
void add_multiple(std::span<double> a, double factor, std::span<const double> b);

}  // namespace halp
