// A sweep file names solvers and models, whose real tables would bring in all of halp. These have a
// row of each kind that the reader tells apart, and nothing to run.
#include "halp/emu/choice.hpp"
#include "halp/nn/models.hpp"
#include "halp/solvers/train.hpp"

namespace halp {

const NamedSolver& find_solver(std::string_view name) {
  static constexpr std::array table{NamedSolver{"sgd", Family::plain, false, nullptr},
                                    NamedSolver{"lp-sgd", Family::low_precision, false, nullptr},
                                    NamedSolver{"bc-svrg", Family::bit_centered, true, nullptr},
                                    NamedSolver{"halp", Family::bit_centered, true, nullptr}};
  return find_row("solver", name, table);
}

const NamedModel& find_model(std::string_view name) {
  static constexpr std::array table{
      NamedModel{"logreg", Prediction::classes, Intake::features, nullptr},
      NamedModel{"mlp", Prediction::classes, Intake::features, nullptr}};
  return find_row("model", name, table);
}

}  // namespace halp
