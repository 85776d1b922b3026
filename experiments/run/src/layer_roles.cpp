#include "run/layer_roles.hpp"

#include <algorithm>

namespace halp {

bool has_role(std::string_view layer, Role role) {
  if (layer == input_layer) return role == Role::activation;
  return layer != loss_layer || role == Role::activation || role == Role::gradient;
}

bool stores(const Model& model, std::string_view layer, Role role) {
  const auto owned = [&](const Parameter& tensor) { return name_covers(layer, tensor.name); };
  if (role == Role::activation || role == Role::gradient) return has_role(layer, role);
  return std::ranges::any_of(model.parameters(), owned) ||
         (role == Role::weight && std::ranges::any_of(model.buffers(), owned));
}

}  // namespace halp
