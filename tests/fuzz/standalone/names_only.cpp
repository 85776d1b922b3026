// A sweep file names solvers and models, whose real tables would bring in all of halp. These have a
// row of each kind that the reader tells apart, and nothing to run.
#include "halp/emu/choice.hpp"
#include "halp/experiments/dataset.hpp"
#include "halp/nn/models.hpp"
#include "halp/solvers/train.hpp"

namespace halp {

const NamedSolver& find_solver(std::string_view name) {
  static const std::array table{NamedSolver{"sgd", nullptr, Family::plain},
                                NamedSolver{"lp-sgd", nullptr, Family::low_precision},
                                NamedSolver{"bc-svrg", nullptr, Family::bit_centered},
                                NamedSolver{"halp", nullptr, Family::bit_centered}};
  return find_row("solver", name, table);
}

bool is_data_file(std::string_view name, const std::filesystem::path& /*folder*/) {
  return name.find_first_of("/.") != std::string_view::npos;
}

const NamedModel& find_model(std::string_view name) {
  static constexpr std::array table{
      NamedModel{"logreg", Prediction::classes, Intake::features, nullptr},
      NamedModel{"mlp", Prediction::classes, Intake::features, nullptr}};
  return find_row("model", name, table);
}

}  // namespace halp
