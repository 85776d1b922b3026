#include "halp/nn/embedding.hpp"

namespace halp {

Embedding::Embedding(const std::string& name, Parameters& parameters, std::size_t words,
                     std::size_t width)
    : Layer(name),
      table_(parameters.add(name + ".weight", {words, width}, parameters.normal(words * width))) {}

Value Embedding::output(Pass& pass, const Value& x) {
  ids_ = x;
  const Value rows = pass.gather(pass.parameter(table_), x);
  return rows.reshaped({x.shape().rows(), x.shape().columns(), rows.shape().columns()});
}

Value Embedding::input_gradient(Pass& pass, const Value& dy) {
  pass.add_gradient(table_, pass.scatter_add(dy, ids_, pass.parameter(table_).shape().rows()));
  return {};
}

}  // namespace halp
