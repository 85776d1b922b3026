#include "halp/nn/branches.hpp"

#include "kernels.hpp"

namespace halp {
namespace {

/// The gradient at an input that both branches used.
Value join_gradients(Pass& pass, const std::string& name, const Value& left, const Value& right) {
  if (!left || !right) return {};
  pass.enter(name, Role::gradient);
  return pass.map(kernels::add(), {left, right});
}

void list_both(const Layer& left, const Layer& right, const std::string& own,
               std::vector<std::string>& names) {
  left.list_names(names);
  right.list_names(names);
  names.push_back(own);
}

}  // namespace

void Residual::list_names(std::vector<std::string>& names) const {
  list_both(left_, right_, name(), names);
}

void Product::list_names(std::vector<std::string>& names) const {
  list_both(left_, right_, name(), names);
}

Value Residual::output(Pass& pass, const Value& x) {
  const Value left = left_.forward(pass, x);
  const Value right = right_.forward(pass, x);
  pass.enter(name(), Role::activation);
  return pass.map(kernels::add(), {left, right});
}

Value Residual::input_gradient(Pass& pass, const Value& dy) {
  const Value left = left_.backward(pass, dy);
  return join_gradients(pass, name(), left, right_.backward(pass, dy));
}

Value Product::output(Pass& pass, const Value& x) {
  const Kernel& multiply = Kernel::once([](auto l, auto r) { return l * r; });
  left_output_ = left_.forward(pass, x);
  right_output_ = right_.forward(pass, x);
  pass.enter(name(), Role::activation);
  return pass.map(multiply, {left_output_, right_output_});
}

Value Product::input_gradient(Pass& pass, const Value& dy) {
  const Kernel& split = Kernel::once([](auto g, auto l, auto r) {
    return std::array{g * r, g * l};
  });
  const auto [to_left, to_right] =
      pass.map<2>(split, {dy, std::exchange(left_output_, {}), std::exchange(right_output_, {})});
  const Value left = left_.backward(pass, to_left);
  return join_gradients(pass, name(), left, right_.backward(pass, to_right));
}

}  // namespace halp
