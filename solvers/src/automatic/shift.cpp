#include "automatic/shift.hpp"

namespace halp::automatic {
namespace {

/// Far above the rounding error of a wide pass, and far below any real effect.
constexpr double negligible = 1e-10;

}  // namespace

ShiftInvariance::ShiftInvariance(Context& context, Passes& passes, const Point& start)
    : context_(context) {
  const auto linear = context.sum().linear_parameter();
  const auto parameters = context.sum().parameters();
  if (!linear || context.choices().step || parameters[*linear].shape.rows() == 1) return;
  outputs_ = parameters[*linear].shape.rows();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (i == *linear || parameters[i].shape.size() == outputs_) parameters_.push_back(i);
  }
  const auto of_loss = [&](const Point& point) {
    Vector gradient = point.gradient;
    for (std::size_t i = 0; i < gradient.size(); ++i)
      gradient[i] -= context.penalties[i] * point.w[i];
    return gradient;
  };
  const Vector gradient = of_loss(start);
  const auto ignores_shift = [&] {
    if (!(length(common_part(gradient)) <= negligible * length(gradient))) return false;
    // The gradient can look so by chance, as for least squares on centred data.
    const double size = 1 / std::max(length(gradient), 1.0);
    const Point moved =
        passes.evaluate(plus(start.w, size, common_part(Vector(gradient.size(), 1))));
    return length(plus(of_loss(moved), -1, gradient)) <= negligible * length(gradient);
  };
  if (!ignores_shift()) parameters_.clear();
}

Vector ShiftInvariance::common_part(const Vector& x) const {
  Vector result(x.size());
  for (const std::size_t parameter : parameters_) {
    const auto from = context_.part(x, parameter);
    const auto to = context_.part(result, parameter);
    const std::size_t width = from.size() / outputs_;
    for (std::size_t i = 0; i < from.size(); ++i) {
      to[i % width] += from[i] / static_cast<double>(outputs_);
    }
    for (std::size_t i = width; i < to.size(); ++i) to[i] = to[i - width];
  }
  return result;
}

}  // namespace halp::automatic
