#include "halp/nn/frozen.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"

namespace halp {

Frozen::Frozen(std::string name, Sequential trunk, std::span<const Parameter> buffers,
               std::size_t features, PrecisionPolicy policy)
    : Layer(std::move(name)),
      trunk_(std::move(trunk)),
      buffers_(buffers.size()),
      features_(features),
      policy_(std::move(policy)) {
  for (const Parameter& buffer : buffers) buffer_names_.push_back(buffer.name);
}

void Frozen::list_names(std::vector<std::string>& names) const {
  trunk_.list_names(names);
  names.push_back(name());
}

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
  const auto in_role = [&](const Value& value, std::string_view owner, Role role) {
    Tensor tensor = pass.current(value);
    const Precision precision = policy_.at(owner, role);
    if (tensor.precision() == precision && tensor.contents() != Contents::master) return tensor;
    return engine.convert(tensor, precision, {owner, role_names.name(role)});
  };
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    buffers_[i] = in_role(pass.parameter({i, false}), buffer_names_[i], Role::weight);
  }
  if (!inner_ || &inner_->engine() != &engine) inner_.emplace(engine);
  inner_->begin(Pass::Kind::plain, policy_, {.buffers = buffers_, .purpose = Purpose::evaluation},
                RandomStream());
  const Value input = inner_->input(in_role(x, input_layer, Role::activation));
  return inner_->current(trunk_.forward(*inner_, input));
}

}  // namespace halp
