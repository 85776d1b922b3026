#include "audit_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace halp::cli {
namespace {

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
    return "There is no optimum, as far as fp64 can tell: some classes can be separated, so the "
           "loss falls\nas the weights grow without end. Train with --reg to have one.\n";
  }
  if (optimum.search == Optimum::Search::out_of_time) {
    return fmt::format(
        "The optimum was not found in the time allowed: raise --seconds, to {:.0f} or more.{}\n",
        std::ceil(2 * std::max(optimum.usual_seconds, 2 * optimum.seconds)),
        report.weight_decay == 0 ? "\nWithout --reg there may be none." : "");
  }
  std::string text = fmt::format(
      "The optimum over all {} examples, found to within {:.0e}:\n  loss              {:#.17g}\n"
      "  condition number  {:.5g}, from eigenvalues {:.5g} to {:.5g}\n",
      report.train_size, optimum.accuracy, optimum.loss, optimum.condition_number(),
      optimum.least_eigenvalue, optimum.greatest_eigenvalue);
  if (optimum.flat_directions > 0) {
    text += fmt::format(
        "  The loss is constant in {} directions, which these figures and the distances omit.\n",
        optimum.flat_directions);
  }
  text += "\n    step     distance\n";
  for (const auto& [step, distance] : report.distances) {
    // Within ten times its accuracy, a distance has no digit that can be trusted.
    text += fmt::format("{:8}{:>13}\n", step,
                        distance < 10 * optimum.accuracy
                            ? fmt::format("< {:.1e}", distance + optimum.accuracy)
                            : fmt::format("{:.3e}", distance));
  }
  return text;
}

std::string number(double x) { return std::isfinite(x) ? fmt::format("{}", x) : "null"; }

std::string fields_of(const Deviation& deviation) {
  return fmt::format(R"("norm": {}, "error": {})", number(deviation.norm), number(deviation.error));
}

template <class Items, class Write>
std::string list_of(const Items& items, const Write& write) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + write(item);
  return "[" + text + "]";
}

// Names are those of halp's own models, so none needs an escape.
std::string snapshot_json(const Audit& audit) {
  return fmt::format(
      R"({{"step": {}, "loss": {}, "loss_digits": "{}", "believed_loss": {}, "loss_error": {}, )"
      R"("grad_norm": {}, "grad_norm_digits": "{}", "believed_grad_norm": {}, "grad_error": {}, )"
      R"("delta_pass": {}, "parameters": {}}})",
      audit.step, number(audit.loss), audit.loss_digits, number(audit.believed_loss),
      number(audit.loss_error), number(audit.gradient.norm), audit.grad_norm_digits,
      number(audit.believed_grad_norm), number(audit.gradient.error),
      audit.delta_pass ? "{" + fields_of(*audit.delta_pass) + "}" : "null",
      list_of(audit.parameters, [](const auto& parameter) {
        return fmt::format(R"({{"name": "{}", {}}})", parameter.first, fields_of(parameter.second));
      }));
}

std::string optimum_json(const Optimum& optimum, const AuditReport& report) {
  if (optimum.search != Optimum::Search::found) {
    return fmt::format(R"({{"search": "{}"}})",
                       optimum.search == Optimum::Search::none ? "none" : "out_of_time");
  }
  return fmt::format(R"({{"search": "found", "accuracy": {}, "loss": {}, "condition_number": {}, )"
                     R"("least_eigenvalue": {}, "greatest_eigenvalue": {}, "flat_directions": {}, )"
                     R"("distances": {}, "weights": {}, "weights_low": {}}})",
                     number(optimum.accuracy), number(optimum.loss),
                     number(optimum.condition_number()), number(optimum.least_eigenvalue),
                     number(optimum.greatest_eigenvalue), optimum.flat_directions,
                     list_of(report.distances,
                             [](const auto& row) {
                               return fmt::format(R"({{"step": {}, "distance": {}}})", row.first,
                                                  number(row.second));
                             }),
                     list_of(optimum.high, number), list_of(optimum.low, number));
}

}  // namespace

std::string audit_text(const AuditReport& report) {
  return audits_text(report) + (report.optimum ? "\n" + optimum_text(*report.optimum, report) : "");
}

std::string audit_json(const AuditReport& report) {
  return fmt::format(
      R"({{"examples": {}, "train_size": {}, "believed": "{}", "snapshots_in_trace": {}, )"
      R"("snapshots": {}, "optimum": {}}})"
      "\n",
      report.examples, report.train_size, report.audits.back().stored ? "stored" : "repeated",
      report.snapshots, list_of(report.audits, snapshot_json),
      report.optimum ? optimum_json(*report.optimum, report) : "null");
}

}  // namespace halp::cli
