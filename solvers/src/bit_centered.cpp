// Bit-centred SGD and SVRG (HALP). The weights are o + δ: a wide centre o that moves every T steps,
// and a delta δ in the working format, which is all that the steps between touch. Buffers are
// held in the same way, but only the passes themselves move them.
#include <cmath>

#include "built_in.hpp"
#include "center_cache.hpp"

namespace halp {
namespace {

// g = α(Δgᵢ + λδ) + h, where Δgᵢ = ∇fᵢ(o + δ) - ∇fᵢ(o). h contains the α of its period's first
// step, and the factor is the present α over that one. For a rule that wants α itself, α is 1 here.
Estimate centered_estimate(const EstimateTerms& t) {
  return {t.op(t.alpha * t.op(t.tensors[0] + t.lambda * t.w)), t.factor * t.tensors[1]};
}

class BitCentered final : public Solver {
 public:
  /// With `variance_reduced`, h comes from the full gradient at o; without, from the batch's own.
  BitCentered(Objective& objective, bool variance_reduced)
      : Solver(objective, centered_estimate, Rate::in_estimate),
        variance_reduced_(variance_reduced),
        center_(tensors_.initial_weights(StorageRule(objective.policy().center))),
        delta_(tensors_.zeros(Role::weight, center_.size())),
        cache_(schedule_.batches()) {}

  std::optional<RecenteringEvent> prepare(std::size_t step) override {
    std::optional<RecenteringEvent> event;
    if (step % schedule_.period() == 0) {
      event = recenter(step);
    } else if (copies_.empty()) {
      prepare_period(step);  // The run was resumed within a period.
    }
    if (!*caches_) center_pass(schedule_.batch_at(step), on_site_);
    return event;
  }

  Step step(std::size_t step) override {
    const SolverOptions& options = objective_.options();
    const std::size_t batch = schedule_.batch_at(step);
    BatchCenters& centers = *caches_ ? cache_[batch] : on_site_;
    const PendingScore score = objective_.run(batch, Pass::Kind::delta, objective_.policy(),
                                              objective_.state(Purpose::step, delta_, copies_),
                                              schedule_.random(Use::gradient, step),
                                              &centers.record, options.step_accuracy);
    const double alpha = alpha_in_estimate(step);
    const PendingScalars::Entry squares = update(
        delta_, "delta", {objective_.gradients(), variance_reduced_ ? offset_ : centers.offset},
        step, alpha / alpha_in_estimate(recentered_at_), copies_);
    return {score, squares, objective_.post_squared_weights(center_, delta_), alpha};
  }

  // o + δ
  Tensors weights() const override {
    static const Program add = Program::trace([](auto o, auto delta) { return o + delta; });
    Tensors sum;
    for (std::size_t i = 0; i < center_.size(); ++i) {
      sum.push_back(objective_.engine().empty(center_[i].shape(), center_[i].precision()));
      objective_.engine().map(add, {center_[i], delta_[i]}, {sum[i]}, tensors_.site(i, "centre"));
    }
    return sum;
  }

  PrecisionPolicy evaluation_policy() const override { return objective_.policy().at_center(); }
  Groups held() override { return {{"weights", center_}, {"delta", delta_}}; }

 private:
  // o += δ, δ = 0
  RecenteringEvent recenter(std::size_t step) {
    const double moved = objective_.squared_norm(delta_);
    center_ = weights();
    delta_ = tensors_.zeros(Role::weight, center_.size());
    const auto [loss, mean] = prepare_period(step);
    return {step, loss + objective_.regularizer(center_),
            std::sqrt(objective_.squared_norm(mean, objective_.options().penalty(), center_)),
            std::sqrt(moved)};
  }

  /// Finds all that the steps from `step` to the end of its period need from o: its copy, the
  /// batches' centres, and h = α(∇f(o) + λo).
  Objective::Mean prepare_period(std::size_t step) {
    const PrecisionPolicy& policy = objective_.policy();
    recentered_at_ = step - step % schedule_.period();
    copies_ = tensors_.convert(center_, Role::weight, "centre's copy",
                               schedule_.random(Use::center_copy, recentered_at_));
    if (!caches_) {
      caches_ = !objective_.options().on_site &&
                cache_fits(objective_, std::bind_front(&BitCentered::center_pass, this));
    }

    for (BatchCenters& centers : cache_) centers = {};
    const std::vector<bool> needed = batches_ahead(objective_, step);
    const auto run_batch = [&](std::size_t batch) {
      if (*caches_ && needed[batch]) return center_pass(batch, cache_[batch]);
      return objective_.run(batch, Pass::Kind::plain, policy.at_center(),
                            objective_.state(Purpose::gradient, center_), RandomStream());
    };
    Objective::Mean mean = objective_.full_pass(run_batch, StorageRule(policy.center));
    if (variance_reduced_) {
      find_offset(mean.gradient, schedule_.random(Use::offset, recentered_at_), offset_);
    }
    return mean;
  }

  /// Its random bits depend on the period and the batch, not on when it runs, so that centres come
  /// out the same on site as in the cache.
  PendingScore center_pass(std::size_t batch, BatchCenters& centers) {
    const PendingScore score = objective_.run(
        batch, Pass::Kind::center, objective_.policy(),
        objective_.state(Purpose::gradient, center_, copies_),
        schedule_.random(Use::center_pass, recentered_at_).fork(batch), &centers.record);
    if (!variance_reduced_) {
      find_offset(objective_.gradients(), schedule_.random(Use::offset, recentered_at_).fork(batch),
                  centers.offset);
    }
    return score;
  }

  // h = α(g + λo)
  void find_offset(std::span<const Tensor> gradient, RandomStream random, Tensors& offset) const {
    static const Program program = Program::trace(
        [](auto g, auto o, auto alpha, auto lambda) { return alpha * (g + lambda * o); });
    const double alpha = alpha_in_estimate(recentered_at_);
    offset.resize(tensors_.trained());
    for (std::size_t i = 0; i < offset.size(); ++i) {
      offset[i] = tensors_.empty(i, Role::gradient);
      objective_.engine().map(program,
                              {gradient[i], center_[i], alpha, objective_.options().penalty()},
                              {offset[i]}, tensors_.site(i, "gradient at the centre", random));
    }
  }

  bool variance_reduced_;
  Tensors center_;              // o
  Tensors copies_;              // o in the working format
  Tensors delta_;               // δ
  Tensors offset_;              // h, with variance reduction
  std::optional<bool> caches_;  // Decided at the first centre.
  std::vector<BatchCenters> cache_;
  BatchCenters on_site_;
  std::size_t recentered_at_ = 0;
};

}  // namespace

std::unique_ptr<Solver> make_bc_sgd(Objective& objective) {
  return std::make_unique<BitCentered>(objective, false);
}

std::unique_ptr<Solver> make_bc_svrg(Objective& objective) {
  return std::make_unique<BitCentered>(objective, true);
}

}  // namespace halp
