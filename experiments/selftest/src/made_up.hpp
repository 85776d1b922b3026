// Runs on made-up examples, so that a device can be checked and timed where there is no data.
#pragma once

#include "halp/experiments/selftest.hpp"
#include "halp/solvers/train.hpp"

namespace halp {

/// The sizes of a batch. A model reads those that its intake has.
struct MadeUp {
  Shape example;
  std::size_t count;                 // Of examples.
  std::vector<std::size_t> lengths;  // Of sentences.
  std::size_t vocabulary;
  std::size_t classes;

  Model model(const RunSpec& config) const;
  Batch batch(Engine& engine, const RunSpec& config, RandomStream random) const;
};

/// The same run with every default filled in, as for a data set that fits its model.
RunSpec made_up_run(RunSpec config);

}  // namespace halp
