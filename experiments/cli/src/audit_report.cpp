#include "audit_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "halp/emu/choice.hpp"

namespace halp::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr Choices<Optimum::Search, 4> search_names{"search",
                                                   {"found", "none", "out_of_time", "unresolved"}};

/// In two digits. Rounding takes off less than 5%, so what is printed is still a bound.
std::string bound_text(double bound) { return fmt::format("{:.1e}", 1.06 * bound); }

/// How many digits, from one to `most`, a number with this relative error has.
int digits(double error, int most) {
  return static_cast<int>(std::fmin(std::fmax(-std::log10(error), 1), most));
}

std::string row_text(const Audit& audit, bool with_deltas) {
  std::string text = fmt::format("{:8}{:#24.17g}{:12.1e}{:13.3e}{:13.3e}{:10.1e}", audit.step,
                                 audit.loss, audit.loss_error, audit.gradient.norm,
                                 audit.believed_grad_norm, audit.gradient.error);
  const std::optional<Deviation>& delta = audit.delta_pass;
  if (with_deltas) {
    text += fmt::format("{:>13}", delta ? fmt::format("{:.1e}", delta->error / delta->norm) : "-");
  }
  return text + "\n";
}

std::string audits_text(const AuditReport& report) {
  const Audit& last = report.audits.back();
  std::string text = fmt::format(
      "Audited {} of {} snapshots in 50 digits, on {}.\n\n", report.audits.size(), report.snapshots,
      last.stored
          ? fmt::format("all {} training examples.\nThe run's figures are those that it stored",
                        report.train_size)
          : fmt::format("the first {} of {} training examples.\nThe run's figures come from its "
                        "own arithmetic, repeated on that sample",
                        report.examples, report.train_size));
  const bool with_deltas = std::ranges::any_of(
      report.audits, [](const Audit& audit) { return audit.delta_pass.has_value(); });
  text += fmt::format("{:8}{:>24}{:>12}{:>26}{:>10}{}\n", "", "loss", "", "gradient norm",
                      "gradient", with_deltas ? "   delta pass" : "");
  text += fmt::format("{:>8}{:>24}{:>12}{:>13}{:>13}{:>10}{}\n", "step", "true", "run's error",
                      "true", "run's", "error", with_deltas ? "   rel. error" : "");
  for (const Audit& audit : report.audits) text += row_text(audit, with_deltas);

  const auto worst = std::ranges::max_element(
      last.parameters, {}, [](const auto& parameter) { return parameter.second.error; });
  return text + fmt::format(
                    "\nAt step {}:\n  loss           {}\n  gradient norm  {}\n"
                    "  The gradient's error is greatest in {}: {:.1e}, where its norm is {:.1e}.\n",
                    last.step, last.loss_digits, last.grad_norm_digits, worst->first,
                    worst->second.error, worst->second.norm);
}

std::string optimum_text(const Optimum& optimum, const AuditReport& report) {
  if (optimum.search == Optimum::Search::none) {
    return "There is no optimum: some classes can be separated, so the loss falls as the weights "
           "grow\nwithout end. Train with --reg to have one.\n";
  }
  if (optimum.search == Optimum::Search::unresolved) {
    return "No optimum was found: in some direction the loss is too nearly flat for fp64. Features "
           "may be\nalmost dependent, or some classes separable. Train with --standardize, or with "
           "more --reg.\n";
  }
  if (optimum.search == Optimum::Search::out_of_time) {
    return fmt::format(
        "The optimum was not found in the time allowed: raise --seconds, to {:.0f} or more.{}\n",
        std::ceil(2 * std::max(optimum.usual_seconds, 2 * optimum.seconds)),
        report.weight_decay == 0 ? "\nWithout --reg there may be none." : "");
  }
  std::string text = fmt::format(
      "The optimum over all {0} examples, found to within {1}:\n  loss              {2:#.17g}\n"
      "  condition number  {3:.{6}g}, from eigenvalues {4:.{6}g} to {5:.{6}g}\n",
      report.train_size, bound_text(optimum.accuracy), optimum.loss, optimum.condition_number(),
      optimum.least_eigenvalue, optimum.greatest_eigenvalue,
      digits(optimum.eigenvalue_error / 2, 5));
  if (optimum.flat_directions > 0) {
    text += fmt::format(
        "  The loss is constant in {} directions, which these figures and the distances omit.\n",
        optimum.flat_directions);
  }
  text += "\n    step     distance\n";
  for (const auto& [step, distance, error] : report.distances) {
    // Within ten times its error, a distance has no digit that can be trusted.
    text += fmt::format("{:8}{:>13}\n", step,
                        distance < 10 * error
                            ? "< " + bound_text(distance + error)
                            : fmt::format("{:.{}e}", distance, digits(error / distance, 4) - 1));
  }
  return text;
}

Json snapshot_json(const Audit& audit) {
  Json parameters = Json::array();
  for (const auto& [name, deviation] : audit.parameters) {
    parameters.push_back({{"name", name}, {"norm", deviation.norm}, {"error", deviation.error}});
  }
  const std::optional<Deviation>& delta = audit.delta_pass;
  return {{"step", audit.step},
          {"loss", audit.loss},
          {"loss_digits", audit.loss_digits},
          {"believed_loss", audit.believed_loss},
          {"loss_error", audit.loss_error},
          {"grad_norm", audit.gradient.norm},
          {"grad_norm_digits", audit.grad_norm_digits},
          {"believed_grad_norm", audit.believed_grad_norm},
          {"grad_error", audit.gradient.error},
          {"delta_pass", delta ? Json{{"norm", delta->norm}, {"error", delta->error}} : Json()},
          {"parameters", parameters}};
}

Json optimum_json(const Optimum& optimum, const AuditReport& report) {
  const std::string_view search = search_names.name(optimum.search);
  if (optimum.search != Optimum::Search::found) return {{"search", search}};
  Json distances = Json::array();
  for (const auto& [step, distance, error] : report.distances) {
    distances.push_back({{"step", step}, {"distance", distance}, {"error", error}});
  }
  return {{"search", search},
          {"accuracy", optimum.accuracy},
          {"loss", optimum.loss},
          {"condition_number", optimum.condition_number()},
          {"least_eigenvalue", optimum.least_eigenvalue},
          {"greatest_eigenvalue", optimum.greatest_eigenvalue},
          {"flat_directions", optimum.flat_directions},
          {"distances", distances},
          {"weights", optimum.high},
          {"weights_low", optimum.low}};
}

}  // namespace

std::string audit_text(const AuditReport& report) {
  return audits_text(report) + (report.optimum ? "\n" + optimum_text(*report.optimum, report) : "");
}

std::string audit_json(const AuditReport& report) {
  Json snapshots = Json::array();
  for (const Audit& audit : report.audits) snapshots.push_back(snapshot_json(audit));
  const Json json{{"examples", report.examples},
                  {"train_size", report.train_size},
                  {"believed", report.audits.back().stored ? "stored" : "repeated"},
                  {"snapshots_in_trace", report.snapshots},
                  {"snapshots", snapshots},
                  {"optimum", report.optimum ? optimum_json(*report.optimum, report) : Json()}};
  return json.dump() + '\n';
}

}  // namespace halp::cli
