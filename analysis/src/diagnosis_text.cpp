#include <fmt/format.h>

#include <utility>

#include "halp/analysis/diagnosis.hpp"
#include "halp/analysis/printable.hpp"
#include "trace_schema.hpp"

namespace halp {
namespace {

constexpr std::size_t margin = 10;
constexpr std::size_t width = 100;

/// Wraps a text beside its label.
std::string paragraph(std::string_view label, std::string_view text) {
  std::string all;
  std::string line = fmt::format("{:{}}", label, margin);
  for (const std::string& word : schema::words(printable(text))) {
    if (line.size() > margin && line.size() + word.size() >= width) {
      all += std::exchange(line, std::string(margin, ' ')) + '\n';
    }
    line += (line.size() > margin ? " " : "") + word;
  }
  return all + line + '\n';
}

}  // namespace

std::string diagnosis_text(const Diagnosis& diagnosis) {
  std::string text = paragraph("run", diagnosis.run);
  text += paragraph("outcome",
                    fmt::format("{}; epochs {}, steps {}, recenterings {}", diagnosis.outcome,
                                diagnosis.epochs, diagnosis.steps, diagnosis.recenterings));
  if (diagnosis.first && diagnosis.last) {
    text += paragraph("progress", fmt::format("{} from {:.3g} to {:.3g}", diagnosis.measure,
                                              *diagnosis.first, *diagnosis.last));
  }
  if (diagnosis.rate) {
    text += paragraph("rate", fmt::format("a factor of {:.3g} per epoch{}", *diagnosis.rate,
                                          diagnosis.floor ? ", until the floor" : ""));
  }
  text += paragraph("verdict", diagnosis.headline);
  for (const Finding& finding : diagnosis.findings) {
    text += '\n' + paragraph("warning", finding.title) + paragraph("evidence", finding.evidence) +
            paragraph("try", finding.flags);
  }
  if (!diagnosis.notes.empty()) text += '\n';
  for (const std::string& note : diagnosis.notes) text += paragraph("note", note);
  return text;
}

}  // namespace halp
