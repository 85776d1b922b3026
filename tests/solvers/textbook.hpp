// SGD and SVRG as a textbook writes them, in plain doubles, sharing no code with the library.
#pragma once

#include "solvers/support.hpp"

namespace halp::test {

struct TextbookRun {
  std::vector<double> weights;  // W by rows, then b.
  std::vector<double> losses;   // Each batch's before its step, plus the regulariser after it.
};

/// It takes the batches in order. A solver whose name ends in "svrg" is SVRG, and any other SGD.
TextbookRun textbook_run(const Examples& examples, const SolverOptions& options,
                         std::vector<double> w);

/// The norm of the regularised objective's gradient.
double textbook_gradient_norm(const Examples& examples, double lambda,
                              const std::vector<double>& w);

}  // namespace halp::test
