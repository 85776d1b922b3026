// One layer on its own, run forward and back in any kind of pass.
#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "halp/nn/layer.hpp"

namespace halp::test {

/// What sort of function a layer is.
enum class Nature : std::uint8_t {
  polynomial,  // Both delta rules use the same formulas.
  smooth,
  kinked,  // It has a kink where an input is zero, or where two are equal.
  lookup,  // Its input is word ids.
};

/// A layer, and the shapes at which it is tested.
struct Specimen {
  std::string name;
  Nature nature;
  Shape input;
  Shape output;
  std::function<void(Sequential&, Parameters&)> add_to;
  Purpose purpose = Purpose::gradient;

  friend void PrintTo(const Specimen& specimen, std::ostream* out) { *out << specimen.name; }
};

/// Every kind of layer, and the losses dressed as layers.
const std::vector<Specimen>& specimens();
const Specimen& specimen(std::string_view name);
/// Every operation of a graph.
std::vector<Specimen> graph_specimens();

/// Numbers for each of a Probe's tensors.
using Point = std::vector<std::vector<double>>;

/// The gradient of φ = Σ dy·y, as a function of the input x, of dy and of the layer's parameters.
/// Its parts are dx, y and the parameters' gradients: all that the layer computes.
class Probe {
 public:
  static constexpr std::size_t x = 0;   // In a result, dx.
  static constexpr std::size_t dy = 1;  // In a result, y.

  /// With `first_layer` the input is a batch of examples, which does not move, and dx is zero.
  explicit Probe(const Specimen& specimen, bool first_layer = false);

  /// The name of a part of a result.
  const std::string& name(std::size_t part) const { return parameters_.list()[part].name; }
  /// Whether the input has a gradient.
  bool input_moves() const { return input_moves_; }

  /// A point whose numbers are of order 1. It is at least 1/8 from any kink in each coordinate.
  Point center() const;
  /// A change by up to `size` in each coordinate that can move.
  Point change(double size);
  /// The nearest that a tensor of this precision can hold.
  Point rounded(const Point& point, const Precision& precision);

  /// The result of a plain pass in fp64.
  Point plain(const Point& at);
  /// The result of a delta pass, under the representability check, after a centre pass.
  Point delta(const Point& at, const Point& by, const PrecisionPolicy& policy);
  /// The difference of two plain passes on the exact back end.
  Point true_delta(const Point& at, const Point& by);

 private:
  using Tensors = std::vector<Tensor>;

  Tensors upload(Engine& engine, const Point& point, const Precision& precision) const;
  Tensors buffers(Engine& engine, const Precision& precision) const;
  Tensors run(Pass& pass, const Point& at);
  Tensors run_plain(Engine& engine, const Tensors& tensors, const Point& at);

  const Specimen& specimen_;
  bool input_moves_;
  Engine engine_{make_cpu_backend(1)};
  Parameters parameters_{1};
  Sequential layer_;
};

/// ‖a - b‖ / ‖b‖. If b is zero, it is 0 when a is too, and else infinite.
double relative_error(const std::vector<double>& a, const std::vector<double>& b);

}  // namespace halp::test
