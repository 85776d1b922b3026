#include "halp/solvers/parameter_tensors.hpp"

namespace halp {
namespace {

const Program& copy() {
  static const Program program = Program::trace([](const Expr& x) { return x; });
  return program;
}

}  // namespace

std::pair<Precision, Contents> ParameterTensors::storage(std::size_t index,
                                                         const StorageRule& rule) const {
  if (!rule.role) return {{rule.format}, rule.contents};
  const Precision precision = policy_.at(describe(index).name, *rule.role);
  const bool master = rule.role == Role::momentum && policy_.is_master(precision);
  return {precision, master ? Contents::master : Contents::values};
}

Tensor ParameterTensors::empty(std::size_t index, const StorageRule& rule) const {
  const auto [precision, contents] = storage(index, rule);
  return engine_.empty(describe(index).shape, precision, contents);
}

Tensors ParameterTensors::initial_weights(const StorageRule& rule) const {
  Tensors result;
  for (std::size_t i = 0; i < trained() + sum_.buffers().size(); ++i) {
    const Parameter& parameter = describe(i);
    const Site store = site(i, "initial value", initial_);
    const auto [precision, contents] = storage(i, rule);
    result.push_back(
        engine_.from_values(parameter.initial, parameter.shape, precision, contents, store));
  }
  return result;
}

Tensors ParameterTensors::zeros(const StorageRule& rule, std::size_t count) const {
  Tensors result;
  for (std::size_t i = 0; i < count; ++i) {
    const Tensor& zero = result.emplace_back(empty(i, rule));
    engine_.map(copy(), zero.shape(), std::array{Operand()}, {&zero, 1}, zero.precision(), {});
  }
  return result;
}

Tensors ParameterTensors::convert(std::span<const Tensor> tensors, const StorageRule& rule,
                                  std::string_view what, RandomStream random) const {
  Tensors result;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    result.push_back(empty(i, rule));
    engine_.map(copy(), {tensors[i]}, {result[i]}, site(i, what, random));
  }
  return result;
}

}  // namespace halp
