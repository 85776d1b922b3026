#include "halp/nn/models.hpp"

#include "halp/nn/linear.hpp"

namespace halp {
namespace {

template <class LossType>
Model linear_model(const ModelOptions& options) {
  Parameters parameters(options.seed);
  Sequential network;
  network.add<Linear>("linear", parameters, options.example, options.outputs);
  return {std::move(parameters), std::move(network), std::make_unique<LossType>()};
}

constexpr std::array table{
    NamedModel{"logreg", Prediction::classes, Intake::features, linear_model<CrossEntropy>},
    NamedModel{"linreg", Prediction::numbers, Intake::features, linear_model<SquaredLoss>},
};

}  // namespace

const NamedModel& find_model(std::string_view name) { return find_row("model", name, table); }

}  // namespace halp
