// Bit-centred SGD and SVRG (HALP). The weights are o + δ: a wide centre o that moves every T steps,
// and a delta δ in the working format, which is all that the steps between touch. Buffers are
// held in the same way, but only the passes themselves move them.
#include <cmath>

#include "descent.hpp"
#include "solver.hpp"

namespace halp {
namespace {

// d = α(Δgᵢ + λδ) + h, where Δgᵢ = ∇fᵢ(o + δ) - ∇fᵢ(o). So here the momentum already contains α.
Descent::Direction direction(const Descent::Terms& t) {
  return {t.op(t.alpha * t.op(t.tensors[0] + t.lambda * t.w)), t.tensors[1]};
}

class BitCentered final : public Solver {
 public:
  /// With `variance_reduced`, h comes from the full gradient at o; without, from the batch's own.
  BitCentered(Objective& objective, bool variance_reduced)
      : objective_(objective),
        variance_reduced_(variance_reduced),
        center_(objective.initial_weights({objective.policy().center})),
        delta_(objective.zeros(objective.policy()[Role::weight], center_.size())),
        cache_(objective.batches()),
        descent_(objective, direction) {}

  std::optional<RecenteringEvent> prepare(std::size_t step) override {
    std::optional<RecenteringEvent> event;
    if (step % objective_.period() == 0) event = recenter(step);
    if (objective_.options().on_site) center_pass(objective_.batch_at(step), on_site_);
    return event;
  }

  Step step(std::size_t step) override {
    const SolverOptions& options = objective_.options();
    const std::size_t batch = objective_.batch_at(step);
    BatchCenters& centers = options.on_site ? on_site_ : cache_[batch];
    const Score score = objective_.run(batch, Pass::Kind::delta, objective_.policy(),
                                       objective_.state(Purpose::step, delta_, copies_),
                                       objective_.random(Use::gradient, step), &centers.record,
                                       options.step_accuracy);
    const double norm = descent_.apply(
        delta_, "delta", {objective_.gradients(), variance_reduced_ ? offset_ : centers.offset}, 1,
        step);
    return {score, norm / options.learning_rate, objective_.regularizer(center_, delta_)};
  }

  // o + δ
  Tensors weights() const override {
    static const Program add = Program::trace([](auto o, auto delta) { return o + delta; });
    Tensors sum;
    for (std::size_t i = 0; i < center_.size(); ++i) {
      sum.push_back(objective_.engine().empty(center_[i].shape(), center_[i].precision()));
      objective_.engine().map(add, {center_[i], delta_[i]}, {sum[i]}, objective_.site(i, "centre"));
    }
    return sum;
  }

  PrecisionPolicy evaluation_policy() const override { return objective_.policy().at_center(); }

 private:
  /// What the steps on one batch need from the centre.
  struct BatchCenters {
    CenterRecord record;
    Tensors offset;  // hᵢ, without variance reduction.
  };

  // o += δ, δ = 0, h = α(∇f(o) + λo)
  RecenteringEvent recenter(std::size_t step) {
    const SolverOptions& options = objective_.options();
    const PrecisionPolicy& policy = objective_.policy();
    const double moved = objective_.squared_norm(delta_);
    recentered_at_ = step;
    center_ = weights();
    delta_ = objective_.zeros(policy[Role::weight], center_.size());
    copies_ = objective_.convert(center_, policy[Role::weight], "centre's copy",
                                 objective_.random(Use::center_copy, step));

    // Only the batches that this period will visit are worth caching.
    std::vector<bool> cached(cache_.size(), objective_.period() >= 2 * cache_.size());
    for (std::size_t ahead = 0; ahead < std::min(objective_.period(), 2 * cache_.size()); ++ahead) {
      cached[objective_.batch_at(step + ahead)] = true;
    }
    for (BatchCenters& centers : cache_) centers = {};
    const auto run_batch = [&](std::size_t batch) {
      if (cached[batch] && !options.on_site) return center_pass(batch, cache_[batch]);
      return objective_.run(batch, Pass::Kind::plain, policy.at_center(),
                            objective_.state(Purpose::gradient, center_), RandomStream());
    };
    const auto [loss, mean] = objective_.mean(run_batch, {policy.center}, !options.paper);
    if (variance_reduced_) find_offset(mean, objective_.random(Use::offset, step), offset_);
    return {step, loss + objective_.regularizer(center_),
            std::sqrt(objective_.squared_norm(mean, options.weight_decay, center_)),
            std::sqrt(moved)};
  }

  /// Its random bits depend on the period and the batch, not on when it runs, so that centres come
  /// out the same on site as in the cache.
  Score center_pass(std::size_t batch, BatchCenters& centers) {
    const Score score = objective_.run(
        batch, Pass::Kind::center, objective_.policy(),
        objective_.state(Purpose::gradient, center_, copies_),
        objective_.random(Use::center_pass, recentered_at_).fork(batch), &centers.record);
    if (!variance_reduced_) {
      find_offset(objective_.gradients(),
                  objective_.random(Use::offset, recentered_at_).fork(batch), centers.offset);
    }
    return score;
  }

  // h = α(g + λo)
  void find_offset(std::span<const Tensor> gradient, RandomStream random, Tensors& offset) const {
    static const Program program = Program::trace(
        [](auto g, auto o, auto alpha, auto lambda) { return alpha * (g + lambda * o); });
    const SolverOptions& options = objective_.options();
    offset.resize(objective_.trained());
    for (std::size_t i = 0; i < offset.size(); ++i) {
      offset[i] =
          objective_.engine().empty(center_[i].shape(), objective_.policy()[Role::gradient]);
      objective_.engine().map(
          program, {gradient[i], center_[i], options.learning_rate, options.weight_decay},
          {offset[i]}, objective_.site(i, "gradient at the centre", random));
    }
  }

  Objective& objective_;
  bool variance_reduced_;
  Tensors center_;  // o
  Tensors copies_;  // o in the working format
  Tensors delta_;   // δ
  Tensors offset_;  // h, with variance reduction
  std::vector<BatchCenters> cache_;
  BatchCenters on_site_;
  std::size_t recentered_at_ = 0;
  Descent descent_;
};

}  // namespace

std::unique_ptr<Solver> make_bc_sgd(Objective& objective) {
  return std::make_unique<BitCentered>(objective, false);
}

std::unique_ptr<Solver> make_bc_svrg(Objective& objective) {
  return std::make_unique<BitCentered>(objective, true);
}

}  // namespace halp
