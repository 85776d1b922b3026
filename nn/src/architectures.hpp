// The builders behind the table of models.
#pragma once

#include "halp/nn/models.hpp"

namespace halp {

Model make_logreg(const ModelOptions& options);
Model make_linreg(const ModelOptions& options);
Model make_mlp(const ModelOptions& options);
Model make_lenet(const ModelOptions& options);
Model make_lstm_tagger(const ModelOptions& options);
Model make_resnet(const ModelOptions& options);
Model make_transformer(const ModelOptions& options);

/// \throws InputError unless an example is an image whose sides are from `least` to `most`.
void require_images(std::string_view model, const Shape& example, std::size_t least,
                    std::size_t most);

}  // namespace halp
