#include "halp/nn/layer.hpp"

namespace halp {

Value Sequential::output(Pass& pass, const Value& x) {
  Value y = x;
  for (const auto& layer : layers_) y = layer->forward(pass, y);
  return y;
}

Value Sequential::input_gradient(Pass& pass, const Value& dy) {
  Value dx = dy;
  for (auto layer = layers_.rbegin(); dx && layer != layers_.rend(); ++layer) {
    dx = (*layer)->backward(pass, dx);
  }
  return dx;
}

}  // namespace halp
