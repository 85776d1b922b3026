#include "halp/nn/model.hpp"

namespace halp {

Score Model::run(Pass& pass, const Batch& batch, Wanted wanted) {
  pass.set_widths(batch.widths);
  const Value output = network_.forward(pass, pass.input(batch.inputs));
  const auto [loss, gradient] = loss_->compare(pass, output, batch);
  if (wanted.gradients) network_.backward(pass, gradient);
  pass.enter("output", Role::activation);
  const Tensor predictions = pass.current(output);
  Score score{pass.read(loss)};
  if (wanted.accuracy) score.accuracy = loss_->accuracy(pass.engine(), predictions, batch);
  return score;
}

}  // namespace halp
