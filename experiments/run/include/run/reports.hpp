// What a run prints.
#pragma once

#include <memory>

#include "halp/analysis/diagnosis.hpp"
#include "halp/experiments/run.hpp"

namespace halp {

// These print each epoch to standard output.
std::unique_ptr<Observer> make_table_report();
std::unique_ptr<Observer> make_json_report();
/// The original simulator's lines, which its plotting scripts read.
std::unique_ptr<Observer> make_original_log(const Experiment& experiment);

/// Prints to standard error the data, the solver and every precision setting, and then warnings,
/// notes and what the solver itself chose.
class ConsoleLog : public RunObserver {
 public:
  void on_start(const Experiment& experiment, std::span<const EpochEvent> earlier) override;
  void on_warning(const std::string& text) override;
  void on_note(const std::string& text) override;
  void on_end(const Summary& summary) override;
};

/// Advice as flags for a shell, such as "-a 0.1 --standardize".
std::string advice_flags(std::span<const Advice> advice);
/// A text beside its label, wrapped as in the report below.
std::string report_paragraph(std::string_view label, std::string_view text);
/// The report of `halp inspect`, in which advice is spelt as flags.
std::string diagnosis_text(const Diagnosis& diagnosis);
/// The same as one JSON object.
std::string diagnosis_json(const Diagnosis& diagnosis);

}  // namespace halp
