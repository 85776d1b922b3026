#include "halp/numerics/kernel.hpp"

namespace halp {

const Kernel::CenteredForm& Kernel::centered(std::uint64_t moving, DeltaRule rule) const {
  const std::scoped_lock lock(mutex_);
  if (const auto form = forms_.find({moving, rule}); form != forms_.end()) return form->second;

  const std::size_t count = plain_.input_count();
  const std::vector<Expr> inputs = detail::inputs(count);
  std::vector<Centered> arguments;
  for (std::size_t i = 0; i < count; ++i) {
    const bool moves = ((moving >> i) & 1) != 0;
    arguments.emplace_back(inputs[i], moves ? Expr::input(count + i) : Expr(), rule);
  }
  const std::vector<Centered> results = on_centered_(arguments);
  std::vector<Expr> deltas;
  for (std::size_t j = 0; j < results.size(); ++j) {
    if ((plain_.results()[j].inputs & moving) != 0) deltas.push_back(results[j].delta);
  }

  std::vector<Expr> kept;
  Program delta(deltas, 2 * count, &kept);
  std::vector<Expr> centers = on_exprs_(inputs);
  centers.insert(centers.end(), kept.begin(), kept.end());
  return forms_[{moving, rule}] = {Program(centers, count), std::move(delta)};
}

}  // namespace halp
