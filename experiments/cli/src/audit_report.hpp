// What halp audit prints.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "halp/analysis/optimum.hpp"

namespace halp::cli {

/// From a snapshot to the optimum.
struct Distance {
  std::size_t step = 0;
  double value = 0;
  double error = 0;  // A bound.
};

struct AuditReport {
  std::size_t examples = 0;    // In the sample.
  std::size_t train_size = 0;  // In the training set.
  std::size_t snapshots = 0;   // In the trace.
  std::vector<Audit> audits;   // At least one.
  std::optional<Optimum> optimum;
  std::vector<Distance> distances;  // One for each snapshot in the trace.
  double weight_decay = 0;
};

std::string audit_text(const AuditReport& report);
std::string audit_json(const AuditReport& report);

}  // namespace halp::cli
