#include "halp/nn/loss.hpp"

namespace halp {

Batch Batch::with_tensors(const std::function<Tensor(const Tensor&)>& replace) const {
  Batch result = *this;
  std::vector all{&result.inputs, &result.targets};
  if (result.sparse) all.insert(all.end(), {&result.sparse->rows, &result.sparse->columns});
  for (Tensor& extra : result.extras) all.push_back(&extra);
  for (Tensor* tensor : all) {
    if (*tensor) *tensor = replace(*tensor);
  }
  return result;
}

Loss::Result CrossEntropy::compare(Pass& pass, const Value& output, const Batch& batch) const {
  // loss = Σ (log Σe^z - z[label]) / count, dz = (softmax z - onehot) / count
  const Kernel& kernel = Kernel::once([](auto z, auto label, auto count) {
    const auto onehot = equal(column(), label);
    return std::array{total(select(onehot, log_sum_exp(z) - as_stored(z), 0) / count),
                      select(label >= 0, softmax(z) - onehot, 0) / count};
  });
  const Value labels = pass.input(batch.targets);
  pass.enter("loss", Role::gradient);
  const auto [loss, gradient] = pass.map<2>(kernel, {output, labels, batch.count});
  return {loss, gradient};
}

Tensor CrossEntropy::count_right(Engine& engine, const Tensor& output, const Batch& batch) const {
  const Program& program = Program::once([](const Expr& z, const Expr& label) {
    return total(equal(column(), label) * equal(row_argmax(z), label));
  });
  Tensor right = engine.measurement();
  engine.map(program, {output, batch.targets}, {right}, {"the", "accuracy"});
  return right;
}

Loss::Result SquaredLoss::compare(Pass& pass, const Value& output, const Batch& batch) const {
  // The residual is a value of its own, so that its centre is not a difference of rounded copies.
  const Kernel& subtract = Kernel::once([](auto z, auto y) { return z - y; });
  // loss = Σ r² / (2·count), dz = r / count
  const Kernel& kernel = Kernel::once([](auto r, auto count) {
    return std::array{total(r * r / (2 * count)), r / count};
  });
  const Value targets = pass.input(batch.targets);
  pass.enter("loss", Role::activation);
  const Value residual = pass.map(subtract, {output, targets});
  pass.enter("loss", Role::gradient);
  const auto [loss, gradient] = pass.map<2>(kernel, {residual, batch.count});
  return {loss, gradient};
}

}  // namespace halp
