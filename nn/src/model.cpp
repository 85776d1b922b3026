#include "halp/nn/model.hpp"

namespace halp {

Score Model::run(Pass& pass, const Batch& batch, Wanted wanted) {
  Ledger ledger(pass.engine().backend());
  return start(pass, batch, ledger, wanted).read(ledger);
}

PendingScore Model::start(Pass& pass, const Batch& batch, Ledger& ledger, Wanted wanted) {
  pass.set_widths(batch.widths);
  const Value output = network_.forward(pass, pass.input(batch.inputs));
  const auto [loss, gradient] = loss_->compare(pass, output, batch);
  if (wanted.gradients) network_.backward(pass, gradient);
  pass.enter("output", Role::activation);
  const Tensor predictions = pass.current(output);
  PendingScore score{.loss = pass.post(loss, ledger), .count = batch.count};
  if (!wanted.accuracy) return score;
  if (const Tensor right = loss_->count_right(pass.engine(), predictions, batch)) {
    score.right = ledger.post(right);
  } else {
    score.accuracy = loss_->accuracy(pass.engine(), predictions, batch);
  }
  return score;
}

}  // namespace halp
