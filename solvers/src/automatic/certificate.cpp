#include "automatic/certificate.hpp"

#include <fmt/format.h>

#include <limits>

#include "halp/emu/names.hpp"

namespace halp::automatic {
namespace {

/// Beyond this relative error, delta passes mislead more than they guide.
constexpr double most_narrow_error = 0.35;

/// Whether the objective is lower still a million times as far out, and does not rise in another
/// such leap, as where classes can be separated. A regulariser on every weight rules that out.
bool falls_forever(const Context& context, Method& method) {
  const Point& center = method.center();
  if (std::ranges::min(context.penalties) > 0 || length(center.w) == 0) return false;
  if (length(center.w) > 1e100) return true;
  const Point far = method.passes().evaluate(times(0x1p20, center.w));
  if (!(far.loss < center.loss - 1e-9 * std::abs(center.loss) && center.norm > 0)) return false;
  return !(method.passes().evaluate(times(0x1p40, center.w)).loss > far.loss);
}

/// How much the gradient changes if each weight moves to a neighbouring double.
double gradient_noise(Context& context, Method& method) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Vector w = method.center().w;
  const RandomStream random = context.fresh_bits();
  for (std::size_t i = 0; i < w.size(); ++i) {
    w[i] = std::nextafter(w[i], random.bits(i) >> 31 == 0 ? infinity : -infinity);
  }
  return length(plus(method.passes().evaluate(w).gradient, -1, method.center().gradient));
}

std::pair<Limit, std::string> find_limit(Context& context, Method& method) {
  const double noise = gradient_noise(context, method);
  if (method.center().norm < 8 * noise) {
    return {
        Limit::fp64,
        fmt::format("the centre's format, fp64, limits it, or a kink in the objective: the last "
                    "bit of the weights changes the gradient by {:.1e}. Raise the tolerance",
                    noise)};
  }
  const auto [error, roughness] =
      context.choices().narrow_loop ? method.curvature_errors() : Method::Errors{};
  // Across a kink there is no curvature for any format to get right.
  if (!(error < most_narrow_error) && !(roughness >= most_narrow_error)) {
    return {Limit::format,
            fmt::format("the format limits it: passes in {} get the curvature wrong by {}. Use a "
                        "wider format",
                        format_name(context.options().precision[Role::activation].format),
                        error < 10 ? fmt::format("{:.0f}%", 100 * error) : "more than tenfold")};
  }
  if (!method.has_stalled()) {
    return {
        Limit::budget,
        "the conditioning limits its speed, and it was still making progress. Let it run longer, "
        "or regularise more"};
  }
  return {Limit::conditioning,
          "the conditioning limits it, or the objective is not smooth: progress has stopped. "
          "Regularise more, scale the weights alike, or use a wider format"};
}

}  // namespace

Certificate certificate_for(double norm, double tolerance,
                            const std::pair<Limit, std::string>& cause) {
  const bool met = norm <= tolerance;
  const std::string figures =
      fmt::format("the gradient's norm in fp64, {:.2e}, {} the tolerance {:.2e}", norm,
                  met ? "meets" : "is above", tolerance);
  return {met ? Limit::none : cause.first, met ? figures : figures + ": " + cause.second, norm,
          tolerance};
}

// Where a loss such as exp(z) starts at z = 60, even 1e-12 of the first gradient is enormous. The
// first gradient is then replaced by ‖H·w‖: the one at 0, were the objective a quadratic.
bool meets_tolerance(Context& context, Method& method, double start_length) {
  const Point& center = method.center();
  if (center.norm > method.tolerance()) return false;
  const double size = length(center.w);
  if (context.options().tolerance || start_length == 0 || size == 0) return true;
  constexpr double nudge = 1e-6;
  // The start's length stands in for weights that tend to 0.
  const Vector beside = times(1 + nudge * std::max(start_length / size, 1.0), center.w);
  const double usual =
      length(plus(method.passes().evaluate(beside).gradient, -1, center.gradient)) / nudge;
  const double tolerance = context.choices().relative_tolerance * usual;
  if (std::isnormal(tolerance) && 1000 * tolerance < method.tolerance()) {
    method.lower_tolerance(std::max(tolerance, 64 * gradient_noise(context, method)));
  }
  return center.norm <= method.tolerance();
}

Certificate certify(Context& context, Method& method) {
  const double norm = method.center().norm;
  Certificate result = certificate_for(norm, method.tolerance(), {});
  if (falls_forever(context, method)) {
    result.limit = Limit::no_optimum;
    result.message =
        "there is no optimum: the objective keeps falling as the weights grow. Add a regulariser";
  } else if (norm > method.tolerance()) {
    result = certificate_for(norm, method.tolerance(), find_limit(context, method));
  }
  result.work = context.work;
  return result;
}

}  // namespace halp::automatic

std::string halp::work_text(const Work& work) {
  return fmt::format(
      "{:.0f} wide passes and {:.2g} multiply-adds, of which set-up took {:.0f} and {:.2g}; {:.0f} "
      "narrow passes and {:.2g} multiply-adds",
      work.wide_passes, work.wide_multiply_adds, work.setup_passes, work.setup_multiply_adds,
      work.narrow_passes, work.narrow_multiply_adds);
}
