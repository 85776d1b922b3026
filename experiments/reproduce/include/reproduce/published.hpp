// The four experiments of "High-Accuracy Low-Precision Training", and their published results.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

namespace halp::reproduce {

/// What the authors tuned for each solver.
struct Tuning {
  double alpha;
  double momentum;

  bool operator==(const Tuning&) const = default;
};

/// The best point of a curve that is a mean over the seeds, and the setting that gave it.
struct Figure {
  double value;
  std::size_t epoch;  // From 1.
  Tuning setting;
};

struct SolverFigures {
  Figure loss;
  Figure accuracy;  // In per cent.
};

/// How much of an experiment is run.
struct Scale {
  std::size_t epochs = 100;
  std::size_t seeds = 3;  // They count from 1.
  std::size_t batch_size = 0;
  std::size_t warm_epochs = 0;  // Those of fp16 SGD before every run, if any.
  std::optional<std::size_t> train_limit;
  std::optional<std::size_t> test_limit;
};

struct PaperExperiment {
  std::string_view name;
  std::string_view title;
  std::string_view model;
  std::string_view dataset;
  double weight_decay;
  std::size_t train_size;
  std::size_t test_size;
  std::size_t periods = 1;               // In an epoch.
  bool training_accuracy = false;        // Whether the accuracy is on the training set.
  Scale full;                            // The authors'.
  Scale quick;                           // For a look in under a minute.
  int loss_decimals;                     // As many as are given here.
  int accuracy_decimals;                 // The same.
  std::array<SolverFigures, 5> of;       // HALP; SVRG in fp32 and fp16; SGD in fp32 and fp16.
  std::vector<Tuning> eight_bit;         // The grid of the 8-bit comparison.
  std::vector<std::string_view> unlike;  // How even a full run differs from the authors'.
};

/// \throws InputError with the nearest name if there is none.
const PaperExperiment& find_paper_experiment(std::string_view name);

}  // namespace halp::reproduce
