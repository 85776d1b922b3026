#include "reproduce/tables.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "sweep/summary.hpp"

namespace halp::reproduce {
namespace {

using Row = std::vector<std::string>;
using Seeds = std::span<const sweep::RunRecord>;

constexpr double none = std::numeric_limits<double>::quiet_NaN();

/// Accuracies are fractions, and means that are equal as such may differ in their last bits. In per
/// cent, this is far above those bits and far below one more right answer.
constexpr double same_accuracy = 1e-9;

/// A number that is taken after each epoch.
struct Measure {
  double (*of)(const EpochEvent&);
  bool lower_is_better = false;
  int decimals = 0;
  double tie = 0;  // Values no further apart are equal.

  bool better(double a, double b) const { return (lower_is_better ? b - a : a - b) > tie; }
  std::string text(double value) const { return fmt::format("{:.{}f}", value, decimals); }
};

struct Point {
  double mean;
  double deviation;   // Over the seeds.
  std::size_t epoch;  // From 1.
};

Point point_at(Seeds seeds, const Measure& measure, std::size_t epoch) {
  const auto count = static_cast<double>(seeds.size());
  double sum = 0;
  for (const sweep::RunRecord& seed : seeds) sum += measure.of(seed.epochs[epoch]);
  const double mean = sum / count;
  double squares = 0;
  for (const sweep::RunRecord& seed : seeds)
    squares += std::pow(measure.of(seed.epochs[epoch]) - mean, 2);
  return {mean, std::sqrt(squares / (count - 1)), epoch + 1};
}

/// As the authors take it: the first best epoch of the mean over the seeds. The mean ends where a
/// seed diverges.
std::optional<Point> best_point(Seeds seeds, const Measure& measure) {
  std::size_t epochs = seeds.front().epochs.size();
  for (const sweep::RunRecord& seed : seeds) epochs = std::min(epochs, seed.epochs.size());
  std::optional<Point> best;
  for (std::size_t epoch = 0; epoch < epochs; ++epoch) {
    const Point point = point_at(seeds, measure, epoch);
    if (std::isfinite(point.mean) && (!best || measure.better(point.mean, best->mean))) {
      best = point;
    }
  }
  return best;
}

/// What went wrong, if anything did.
std::string remark(Seeds seeds) {
  std::string text;
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    const sweep::RunRecord& seed = seeds[i];
    if (seed.status == sweep::RunStatus::finished) continue;
    text += fmt::format("{}seed {} {}", text.empty() ? "" : ", ", i + 1,
                        sweep::run_status_names.name(seed.status));
    if (seed.status == sweep::RunStatus::diverged) {
      text += fmt::format(" in epoch {}", seed.epochs.size() + 1);
    }
  }
  return text;
}

/// The first and the last column hold text.
std::string aligned(const std::vector<Row>& rows) {
  return sweep::lay_out(rows, 1, rows[0].size() - 1);
}

class Tables {
 public:
  Tables(const Study& study, Seeds results)
      : study_(study),
        curves_(study.curves()),
        results_(results),
        loss_{[](const EpochEvent& e) { return e.train_loss; }, true, study.paper.loss_decimals},
        test_accuracy_{[](const EpochEvent& e) { return 100 * e.test_accuracy.value_or(none); },
                       false, study.paper.accuracy_decimals, same_accuracy},
        train_accuracy_{[](const EpochEvent& e) { return 100 * e.train_accuracy.value_or(none); },
                        false, study.paper.accuracy_decimals, same_accuracy} {}

  std::string warm_start(Seeds seeds) const {
    if (seeds.empty()) return {};
    const std::size_t last = study_.scale.warm_epochs - 1;
    return fmt::format("\nThe warm start ends at a loss of {} and a test accuracy of {}%.\n",
                       loss_.text(point_at(seeds, loss_, last).mean),
                       test_accuracy_.text(point_at(seeds, test_accuracy_, last).mean));
  }

  std::string beside_published() const {
    if (!curves_.front().method.follows) return {};
    const bool training = study_.paper.training_accuracy;
    return fmt::format(
        "\nLowest training loss\n{}\nHighest {} accuracy, in %\n{}"
        "\nThe published figures are from the authors' notebooks, not the printed paper.\n",
        beside(&SolverFigures::loss, loss_, false), training ? "training" : "test",
        beside(&SolverFigures::accuracy, training ? train_accuracy_ : test_accuracy_, training));
  }

  std::string eight_bit() const {
    if (curves_.back().method.follows) return {};
    std::vector<Row> rows{{"method", "alpha", "momentum"}};
    add_headings(rows[0], "loss");
    add_headings(rows[0], "test %");
    rows[0].emplace_back();
    for (std::size_t i = 0; i < curves_.size(); ++i) {
      if (curves_[i].method.follows) continue;
      Row& row = rows.emplace_back(names(curves_[i]));
      add_point(row, best_point(seeds(i), loss_), loss_);
      add_point(row, best_point(seeds(i), test_accuracy_), test_accuracy_);
      row.push_back(remark(seeds(i)));
    }
    return fmt::format("\nIn 8 bits: lowest training loss and highest test accuracy\n{}{}{}",
                       aligned(rows), ranking("loss", loss_), ranking("accuracy", test_accuracy_));
  }

 private:
  Seeds seeds(std::size_t curve) const {
    return results_.subspan(curve * study_.scale.seeds, study_.scale.seeds);
  }

  static Row names(const Curve& curve) {
    return {std::string(curve.method.name), fmt::format("{}", curve.setting.alpha),
            fmt::format("{}", curve.setting.momentum)};
  }

  void add_headings(Row& row, const char* measure) const {
    row.emplace_back(measure);
    if (study_.scale.seeds > 1) row.emplace_back("sd");
    row.emplace_back("epoch");
  }

  void add_point(Row& row, const std::optional<Point>& point, const Measure& measure) const {
    row.push_back(point ? measure.text(point->mean) : "-");
    if (study_.scale.seeds > 1) row.push_back(point ? measure.text(point->deviation) : "-");
    row.push_back(point ? std::to_string(point->epoch) : "-");
  }

  std::string beside(Figure SolverFigures::*which, const Measure& measure, bool with_test) const {
    std::vector<Row> rows{{"method", "alpha", "momentum"}};
    add_headings(rows[0], "measured");
    rows[0].insert(rows[0].end(), {"published", "epoch", "difference"});
    if (with_test) rows[0].emplace_back("test set");
    rows[0].emplace_back();
    for (std::size_t i = 0; i < curves_.size(); ++i) {
      const Method& method = curves_[i].method;
      if (!method.follows) continue;
      const Figure& figure = study_.paper.of.at(*method.follows).*which;
      if (curves_[i].setting != figure.setting) continue;
      Row& row = rows.emplace_back(names(curves_[i]));
      const std::optional<Point> point = best_point(seeds(i), measure);
      add_point(row, point, measure);
      row.push_back(method.published ? measure.text(figure.value) : "-");
      row.push_back(method.published ? std::to_string(figure.epoch) : "-");
      row.push_back(method.published && point ? difference(point->mean, figure.value, measure)
                                              : "-");
      if (with_test) {
        const std::optional<Point> test = best_point(seeds(i), test_accuracy_);
        row.push_back(test ? test_accuracy_.text(test->mean) : "-");
      }
      row.push_back(remark(seeds(i)));
    }
    return aligned(rows);
  }

  /// Of the two as they are shown, since the published one is known to no more digits.
  static std::string difference(double measured, double published, const Measure& measure) {
    const double change = std::stod(measure.text(measured)) - published;
    return change == 0 ? "0" : fmt::format("{:+.{}f}", change, measure.decimals);
  }

  /// The 8-bit methods, each at its best setting, from the best down.
  std::string ranking(const char* what, const Measure& measure) const {
    std::vector<std::pair<double, std::string_view>> points;
    for (std::size_t i = 0; i < curves_.size(); ++i) {
      const Method& method = curves_[i].method;
      if (method.follows || method.baseline) continue;
      if (const auto point = best_point(seeds(i), measure)) {
        points.emplace_back(point->mean, method.name);
      }
    }
    std::ranges::stable_sort(
        points, [&](const auto& a, const auto& b) { return measure.better(a.first, b.first); });
    std::vector<std::string_view> listed;
    std::string text;
    for (const auto& [value, name] : points) {
      if (std::ranges::count(listed, name) > 0) continue;
      text += fmt::format("{}{} {}", listed.empty() ? "" : ", ", name, measure.text(value));
      listed.push_back(name);
    }
    return listed.size() < 2 ? "" : fmt::format("Best {} first: {}\n", what, text);
  }

  const Study& study_;
  std::vector<Curve> curves_;  // Those with a published solver come first.
  Seeds results_;
  Measure loss_;
  Measure test_accuracy_;
  Measure train_accuracy_;
};

}  // namespace

std::string study_tables(const Study& study, std::span<const sweep::RunRecord> results,
                         std::span<const sweep::RunRecord> warm) {
  const Tables tables(study, results);
  return tables.warm_start(warm) + tables.beside_published() + tables.eight_bit();
}

}  // namespace halp::reproduce
