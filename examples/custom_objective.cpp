// An objective with no layers: a robust centre of some points, found by HALP in 8 bits.
// It writes objective.h5, which `halp inspect` reads.
#include <fmt/format.h>

#include "halp/analysis/trace.hpp"
#include "halp/experiments/experiment.hpp"
#include "halp/numerics/normal.hpp"

using namespace halp;

/// f(w) = the mean over the points x of Σⱼ √(1 + (wⱼ - xⱼ)²), which outliers hardly move.
class RobustCenter final : public FiniteSum {
 public:
  explicit RobustCenter(Engine& engine) {
    const Shape shape{50, 8};  // 50 points in a batch.
    for (std::uint64_t i = 0; i < 20; ++i) {
      std::vector<double> points = random_normal(shape.size(), RandomStream(i));
      for (double& x : points) x += 3;
      batches_.push_back({engine.from_values(points, shape, {}, Contents::data), {}, 50});
    }
  }

  std::span<const Parameter> parameters() const override { return {&center_, 1}; }
  std::span<const Batch> batches() const override { return batches_; }

  PendingScore evaluate(Pass& pass, const Batch& batch, PendingScalars& pending,
                        Wanted /*wanted*/) const override {
    // The loss and its gradient. The bit-centred form of both follows from this.
    const Kernel& kernel = Kernel::once([](auto w, auto x, auto count) {
      const auto length = sqrt(1 + (w - x) * (w - x));
      return std::array{total(length / count), column_sums((w - x) / (length * count))};
    });
    const Value points = pass.input(batch.inputs);
    pass.enter("loss", Role::gradient);
    const auto [loss, gradient] = pass.map<2>(kernel, {pass.parameter({0}), points, batch.count});
    pass.add_gradient({0}, pass.scale_gradient(gradient));
    return {pass.post(loss, pending)};
  }

 private:
  Parameter center_{"center", {1, 8}, std::vector<double>(8)};
  std::vector<Batch> batches_;
};

int main() try {
  Engine engine(make_cpu_backend());
  const RobustCenter sum(engine);
  const Precision e4m3{formats::e4m3, Rounding::stoc, Scaling::tensor};
  const SolverOptions options{.solver = "halp",
                              .precision = PrecisionPolicy::uniform(e4m3, formats::fp64),
                              .epochs = 30,
                              .learning_rate = 0.3,
                              .check_representable = true,
                              .full_gradient_norm = true};
  TraceWriter trace(require_writable_trace("objective.h5", IfExists::replace),
                    describe("robust centre", sum, options), sum);
  const Summary summary = train(engine, sum, options, std::array<Observer*, 1>{&trace});

  const double norm = summary.last_epoch.value().full_grad_norm.value();
  fmt::print("w[0] = {:.6f}, gradient norm {:.1e}\n", engine.values(summary.parameters[0])[0],
             norm);
  return norm < 1e-12 ? 0 : 1;  // Far below what even fp32 could reach.
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
