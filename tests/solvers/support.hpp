// A small problem in memory, and an observer that remembers a run.
#pragma once

#include <string>
#include <vector>

#include "halp/solvers/train.hpp"

namespace halp::test {

/// Seeded examples for `linreg` or `logreg`. Inputs and targets are exact in fp32.
struct Examples {
  explicit Examples(std::string model_name = "logreg", std::size_t example_count = 23,
                    std::size_t feature_count = 4, std::size_t batch_length = 5);

  std::size_t batches() const { return (count + batch_size - 1) / batch_size; }

  std::string model;
  std::size_t count;
  std::size_t features;
  std::size_t batch_size;  // By default there are five batches, the last one short.
  std::size_t outputs;
  std::vector<double> x;
  std::vector<double> y;
};

/// All that a run reported.
struct Record final : Observer {
  void on_cache(const CacheEvent& event) override { caches.push_back(event); }
  void on_recentering(const RecenteringEvent& event) override;
  void on_step(const StepEvent& event) override;
  void on_epoch(const EpochEvent& event) override;
  bool wants_state(std::size_t /*epochs*/) override { return true; }
  void on_state(const EpochEvent& /*event*/, const SolverState& state) override;

  std::vector<double> numbers;  // Every number of every event, in order, but for times.
  std::vector<double> losses;   // The steps'.
  std::vector<CacheEvent> caches;
  std::vector<SolverState> states;
  std::vector<double> weights;  // The parameters at the end, one after another.
  Summary summary;
};

/// The examples and their model on an engine. The first batch is also the test set.
class Toy {
 public:
  explicit Toy(const Examples& examples = Examples(),
               std::unique_ptr<Backend> backend = make_cpu_backend(1));

  Record run(const SolverOptions& options, Start start = {}, Observer* also = nullptr);
  Problem problem() { return {engine, model, batches, std::span(batches).first(1)}; }
  std::vector<double> initial_weights() const;

  Engine engine;
  Model model;
  std::vector<Batch> batches;
};

/// Four epochs in fp64 with α = 0.1, ρ = 0.5 and λ = 0.05.
SolverOptions fp64_options(const std::string& solver);
/// The same with scaled, stochastically rounded e4m3 under an fp32 centre, shuffled.
SolverOptions stochastic_options(const std::string& solver);
/// The same as fp64_options for a solver of 2018, with μ = 0.2.
SolverOptions fixed_point_options(const std::string& solver, int bits, Rounding rounding);
/// The same in fp16 with fp32 master weights and a loss scale. If that is dynamic, it starts too
/// high and grows every third clean step, so that it keeps overflowing.
SolverOptions mixed_options(const std::string& solver, bool dynamic);

}  // namespace halp::test
