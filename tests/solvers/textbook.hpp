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

/// HALP, LP-SVRG or LP-SGD of 2018 on `bits` bits, rounding to nearest. `clamped` counts the codes
/// that met an end of the range.
TextbookRun textbook_fixed_point(const Examples& examples, const SolverOptions& options, int bits,
                                 std::vector<double> w, int& clamped);

/// The norm of the regularised objective's gradient.
double textbook_gradient_norm(const Examples& examples, double lambda,
                              const std::vector<double>& w);

}  // namespace halp::test
