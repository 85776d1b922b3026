#include "run_arithmetic.hpp"

#include <algorithm>

#include "halp/solvers/train.hpp"

namespace halp {
namespace {

/// Keeps a run's first snapshot, and then ends the run.
struct FirstSnapshot final : Observer {
  Watch watch() const override { return {.statistics = true, .snapshots = true}; }
  void on_statistics(const StatisticsEvent& event) override {
    if (!snapshot) snapshot = event.snapshot;
  }
  bool should_stop() override { return snapshot.has_value(); }

  std::optional<FlatSnapshot> snapshot;
};

/// A sum over only some of its batches.
class Sample final : public FiniteSum {
 public:
  Sample(const FiniteSum& whole, std::span<const Batch> batches)
      : whole_(whole), batches_(batches) {}

  std::span<const Parameter> parameters() const override { return whole_.parameters(); }
  std::span<const Parameter> buffers() const override { return whole_.buffers(); }
  std::span<const Batch> batches() const override { return batches_; }
  std::vector<std::string> layer_names() const override { return whole_.layer_names(); }
  PendingScore evaluate(Pass& pass, const Batch& batch, PendingScalars& pending,
                        Wanted wanted) const override {
    return whole_.evaluate(pass, batch, pending, wanted);
  }

 private:
  const FiniteSum& whole_;
  std::span<const Batch> batches_;
};

/// Options under which a run begins with a snapshot at the weights that it is given. SGD takes its
/// own only after an epoch, and the fixed-point solvers would move the weights to a new grid; so
/// for those, SVRG makes the same passes.
SolverOptions beginning_with_a_snapshot(SolverOptions options) {
  const bool recenters = options.solver.recenters;
  if (options.fixed_point || (!recenters && options.precision.master_weights)) {
    options.precision = options.precision.at_center();
  }
  if (options.fixed_point || !recenters) options.solver = "svrg";
  if (!recenters) {
    options.precision.center = formats::fp64;
    options.loss_scaling.reset();
    options.paper = false;
  }
  options.fixed_point.reset();
  options.on_site = !options.automatic;
  options.check_representable = false;
  return options;
}

}  // namespace

Snapshot repeat_snapshot(const AuditedRun& run, const Snapshot& snapshot,
                         std::span<const Batch> batches) {
  WarmStart start;
  for (const SnapshotTensor& tensor : snapshot.tensors) {
    start.weights[tensor.name] = {tensor.shape, tensor.center};
  }
  FirstSnapshot first;
  train(run.engine, Sample(run.sum, batches), beginning_with_a_snapshot(run.options),
        std::array<Observer*, 1>{&first}, std::move(start));
  if (!first.snapshot) throw std::logic_error("a solver that recentres took no snapshot");

  Snapshot result{snapshot.step, first.snapshot->loss};
  std::span<const double> center = first.snapshot->center;
  std::span<const double> gradient = first.snapshot->gradient;
  const auto take = [](std::span<const double>& from, std::size_t count) {
    const std::span<const double> taken = std::exchange(from, from.subspan(count)).first(count);
    return std::vector(taken.begin(), taken.end());
  };
  for (const SnapshotTensor& tensor : snapshot.tensors) {
    result.tensors.push_back({.name = tensor.name,
                              .shape = tensor.shape,
                              .trained = tensor.trained,
                              .center = take(center, tensor.center.size()),
                              .gradient = take(gradient, tensor.gradient.size())});
  }
  return result;
}

// Those of minimize() are in a basis that no snapshot holds.
bool makes_delta_passes(const SolverOptions& options) {
  return options.solver.family == Family::bit_centered && !options.fixed_point &&
         !options.automatic;
}

DeltaPasses::DeltaPasses(const AuditedRun& run, const Snapshot& snapshot)
    : run_(run), pass_(run.engine), random_(RandomStream(run.options.seed).fork(snapshot.step)) {
  Engine& engine = run.engine;
  const PrecisionPolicy& policy = run.options.precision;
  for (const SnapshotTensor& tensor : snapshot.tensors) {
    // To within the centre's last bit, since the fold was rounded.
    std::vector<double> before(tensor.center.size());
    std::ranges::transform(tensor.center, tensor.delta, before.begin(), std::minus());
    const Precision working = policy.at(tensor.name, Role::weight);
    const Site site{tensor.name, "copy", random_.fork(0).fork(centers_.size())};
    centers_.push_back(engine.from_values(before, tensor.shape, {policy.center}));
    copies_.push_back(engine.convert(centers_.back(), working, site));
    deltas_.push_back(
        engine.from_values(tensor.delta, tensor.shape, working, Contents::values, site));
  }
}

std::span<const Tensor> DeltaPasses::gradient_change(const Batch& batch) {
  const std::size_t trained = run_.sum.parameters().size();
  const auto run = [&](Pass::Kind kind, std::span<const Tensor> weights) {
    const PassState state{weights.first(trained), std::span(copies_).first(trained),
                          weights.subspan(trained), std::span(copies_).subspan(trained)};
    random_ = random_.fork(1);
    pass_.begin(kind, run_.options.precision, state, random_, &record_);
    PendingScalars pending(run_.engine.backend());
    run_.sum.evaluate(pass_, batch, pending, {});
  };
  run(Pass::Kind::center, centers_);
  run(Pass::Kind::delta, deltas_);
  return pass_.gradients();
}

}  // namespace halp
