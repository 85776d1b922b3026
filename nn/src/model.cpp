#include "halp/nn/model.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/nn/linear.hpp"

namespace halp {

std::vector<std::string> Model::layer_names() const {
  std::vector<std::string> names{std::string(input_layer)};
  network_.list_names(names);
  names.emplace_back(loss_layer);
  return names;
}

std::optional<std::size_t> Model::linear_parameter() const {
  const auto* first = dynamic_cast<const Linear*>(network_.front());
  if (first == nullptr || !first->weight().trained) return std::nullopt;
  return first->weight().index;
}

Value Model::forward(Pass& pass, const Batch& batch) {
  if (batch.sparse) {
    auto* first = dynamic_cast<Linear*>(network_.front());
    if (first == nullptr) throw InputError("sparse examples need a Linear layer to come first");
    first->expect_sparse(pass, *batch.sparse);
  }
  return network_.forward(pass, pass.input(batch.inputs));
}

Score Model::run(Pass& pass, const Batch& batch, Wanted wanted) {
  PendingScalars pending(pass.engine().backend());
  return start(pass, batch, pending, wanted).read(pending);
}

PendingScore Model::start(Pass& pass, const Batch& batch, PendingScalars& pending, Wanted wanted) {
  const DefaultFloatEnvironment environment;
  pass.set_widths(batch.widths);
  pass.set_differentiates(wanted.gradients);
  const Value output = forward(pass, batch);
  const auto [loss, gradient] = loss_->compare(pass, output, batch);
  if (wanted.gradients) network_.backward(pass, pass.scale_gradient(gradient));
  pass.enter("output", Role::activation);
  const Tensor predictions = pass.current(output);
  PendingScore score{.loss = pass.post(loss, pending), .count = batch.count};
  if (!wanted.accuracy) return score;
  const Tensor right = loss_->count_right(pass.engine(), predictions, batch);
  if (right) score.right = pending.post(right);
  return score;
}

Tensor Model::output(Pass& pass, const Batch& batch) {
  const DefaultFloatEnvironment environment;
  pass.set_widths(batch.widths);
  pass.set_differentiates(false);
  return pass.current(forward(pass, batch));
}

void require_layer(std::string_view prefix, std::span<const std::string> names) {
  const auto covered = [&](const std::string& name) { return name_covers(prefix, name); };
  if (std::ranges::any_of(names, covered)) return;
  throw InputError(fmt::format("the model has no layer '{}'. Its layers are {}", prefix,
                               fmt::join(names, ", ")));
}

}  // namespace halp
