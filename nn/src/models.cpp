#include "halp/nn/models.hpp"

#include "architectures.hpp"

namespace halp {
namespace {

constexpr std::array table{
    NamedModel{"logreg", Prediction::classes, Intake::features, make_logreg},
    NamedModel{"linreg", Prediction::numbers, Intake::features, make_linreg},
    NamedModel{"mlp", Prediction::classes, Intake::features, make_mlp},
    NamedModel{"lenet", Prediction::classes, Intake::images, make_lenet},
    NamedModel{"resnet", Prediction::classes, Intake::images, make_resnet},
    NamedModel{"lstm", Prediction::classes, Intake::words, make_lstm_tagger},
    NamedModel{"transformer", Prediction::classes, Intake::text, make_transformer},
};

}  // namespace

const NamedModel& find_model(std::string_view name) { return find_row("model", name, table); }

}  // namespace halp
