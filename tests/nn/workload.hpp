// Each model with a few seeded batches.
#pragma once

#include <string_view>
#include <vector>

#include "halp/nn/models.hpp"
#include "halp/solvers/train.hpp"

namespace halp::test {

/// A model, two training batches and one test batch.
///
/// Its name is a model's, or `lstm_packed`, `lenet_mnist`, `resnet_tuned` (fine-tuned, on
/// MNIST-shaped images), `transformer_dropout`, `blocks` (a network of all ResNet's kinds of layer,
/// small enough to run in every configuration) or `graph` (the like, as a Graph).
struct Workload {
  /// A frozen trunk follows `policy`.
  Workload(std::string_view name, const PrecisionPolicy& policy, int threads = 1)
      : Workload(name, policy, make_cpu_backend(threads)) {}
  Workload(std::string_view name, const PrecisionPolicy& policy, std::unique_ptr<Backend> backend);

  Summary train(const SolverOptions& options, Observer& observer);

  Engine engine;
  Model model;
  std::vector<Batch> batches;
};

/// Everything in fp64.
inline constexpr PrecisionPolicy all_fp64 =
    PrecisionPolicy::uniform({formats::fp64}, formats::fp64);

/// Ten steps with T = 5, α = 0.002, ρ = 0.9 and λ = 0.05.
SolverOptions ten_steps(const std::string& solver, const PrecisionPolicy& policy);

/// The losses that a run reports.
struct Losses final : Observer {
  void on_step(const StepEvent& event) override { steps.push_back(event.loss); }
  void on_epoch(const EpochEvent& event) override { tests.push_back(event.test_loss.value()); }

  std::vector<double> steps;
  std::vector<double> tests;
};

}  // namespace halp::test
