#include "halp/nn/pooling.hpp"

namespace halp {

Value MaxPool::output(Pass& pass, const Value& x) {
  images_ = x.shape();
  const auto [values, places] = pass.max_pool(x, window_);
  places_ = places;
  return values;
}

Value MaxPool::input_gradient(Pass& pass, const Value& dy) {
  return pass.max_unpool(dy, std::exchange(places_, {}), images_, window_);
}

Value AveragePool::output(Pass& pass, const Value& x) {
  images_ = x.shape();
  return pass.average_pool(x, window_);
}

Value AveragePool::input_gradient(Pass& pass, const Value& dy) {
  return pass.average_unpool(dy, images_, window_);
}

}  // namespace halp
