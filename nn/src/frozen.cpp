#include "halp/nn/frozen.hpp"

#include <fmt/core.h>

#include "halp/emu/error.hpp"

namespace halp {

Value Frozen::output(Pass& pass, const Value& x) {
  if (x.moves()) {
    throw InputError(fmt::format("{} is frozen, so no layer before it can be trained", name()));
  }
  const std::pair operands(&pass, &x);  // One capture keeps the function off the heap.
  return pass.constant({x.shape()[0], features_},
                       [this, &operands] { return features(*operands.first, *operands.second); });
}

Tensor Frozen::features(Pass& pass, const Value& x) {
  Engine& engine = pass.engine();
  const auto in_role = [&](const Value& value, Role role) {
    Tensor tensor = pass.current(value);
    if (tensor.precision() == policy_[role]) return tensor;
    return engine.convert(tensor, policy_[role], {name(), role_names.name(role)});
  };
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    buffers_[i] = in_role(pass.parameter({i, false}), Role::weight);
  }
  if (!inner_ || &inner_->engine() != &engine) inner_.emplace(engine);
  inner_->begin(Pass::Kind::plain, policy_, {.buffers = buffers_, .purpose = Purpose::evaluation},
                RandomStream());
  return inner_->current(trunk_.forward(*inner_, inner_->input(in_role(x, Role::activation))));
}

}  // namespace halp
