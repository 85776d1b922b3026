#include "halp/numerics/kernel.hpp"

#include <pthread.h>

#include <mutex>

namespace halp {
namespace {

/// Guards the forms of all kernels. A fork takes it too, so that the child finds it free and the
/// forms whole.
constinit std::mutex forms_mutex;
void lock_forms() { forms_mutex.lock(); }
void unlock_forms() { forms_mutex.unlock(); }
[[maybe_unused]] const int forms_fork_handlers =
    pthread_atfork(lock_forms, unlock_forms, unlock_forms);

}  // namespace

const Kernel::CenteredForm& Kernel::centered(std::uint64_t moving, DeltaRule rule) const {
  const std::scoped_lock lock(forms_mutex);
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
