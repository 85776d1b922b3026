// The roles in which a model's layers hold tensors.
#pragma once

#include <string_view>

#include "halp/nn/model.hpp"

namespace halp {

/// The examples are only activations, and the loss has no parameters.
bool has_role(std::string_view layer, Role role);

/// Whether a layer stores anything in a role, given that the solver has momenta.
bool stores(const Model& model, std::string_view layer, Role role);

}  // namespace halp
