#include "store_watch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "halp/numerics/map_plan.hpp"

namespace halp {
namespace {

bool is_updated_in_place(const MapCall& call, std::size_t result) {
  const Tensor& output = call.outputs[result];
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Tensor* input = call.inputs[i].tensor;
    if ((call.program.results()[result].inputs >> i & 1) != 0 && input != nullptr &&
        &input->storage() == &output.storage() && input->offset() == output.offset()) {
      return true;
    }
  }
  return false;
}

/// Sorts the elements of one store by what rounding did to them.
class Counter {
 public:
  explicit Counter(StoreStatistics& sums)
      : sums_(sums),
        highest_(sums.format.max()),
        lowest_(sums.format.lowest()),
        min_positive_(sums.format.min_positive()),
        min_normal_(sums.format.is_integer() ? 0 : sums.format.min_normal()) {}

  /// `element` is the exact result over its scale. Returns whether it was beyond the format.
  bool add_result(double exact, double element, double stored) {
    if (!std::isfinite(stored)) {
      ++sums_.overflow;
      return true;
    }
    const double error = stored - exact;
    sums_.squares += exact * exact;
    sums_.error_squares += error * error;
    const double magnitude = std::abs(element);
    const double limit = element > 0 ? highest_ : -lowest_;
    const auto stored_element = [&] { return std::abs(stored / exact) * magnitude * slack; };
    if (magnitude > limit * slack && stored_element() >= limit) {
      sums_.saturated_squares += error * error;
      ++sums_.saturated;
      return true;
    }
    if (stored == 0) {
      const bool underflow = magnitude > 0 && magnitude < min_positive_;
      sums_.underflow += underflow ? 1 : 0;
      sums_.underflow_squares += underflow ? error * error : 0;
    } else if (magnitude < min_normal_) {
      sums_.subnormal += stored_element() < min_normal_ ? 1 : 0;
    }
    return false;
  }

  void add_update(double change, bool lost) {
    if (change == 0 || !std::isfinite(change)) return;
    ++sums_.updates;
    sums_.update_squares += change * change;
    sums_.lost += lost ? 1 : 0;
    sums_.lost_squares += lost ? change * change : 0;
  }

 private:
  /// The store's own registers may be floats, whose result is this near to the exact one.
  static constexpr double slack = 1 + 0x1p-20;

  StoreStatistics& sums_;
  double highest_;
  double lowest_;
  double min_positive_;
  double min_normal_;
};

}  // namespace

void StoreWatch::start(Filter filter, std::size_t turn) {
  filter_ = std::move(filter);
  turn_ = turn;
  resume();
}

void StoreWatch::report(StatisticsEvent& event) {
  std::ranges::move(std::exchange(stores_, {}), std::back_inserter(event.stores));
  std::ranges::move(std::exchange(histograms_, {}), std::back_inserter(event.histograms));
}

Tensor StoreWatch::Rows::cut(const Tensor& tensor) const {
  return count == of ? tensor : tensor.reshaped({of, tensor.size() / of}).slice(first, count);
}

StoreWatch::Rows StoreWatch::choose_rows(const MapCall& call) const {
  const std::size_t rows = call.shape.rows();
  std::size_t count = std::clamp<std::size_t>(sample_size / call.shape.columns(), 1, rows);
  for (std::size_t j = 0; j < call.outputs.size(); ++j) {
    // Sums, and the factor that NVFP4's blocks share, depend on every row.
    const bool needs_all = call.program.results()[j].reduction != Reduction::none ||
                           call.outputs[j].precision().format.blocks.scale == BlockScale::e4m3;
    if (pending_.at(j).wanted && needs_all) count = rows;
  }
  return {RandomStream(turn_).bits(rows) % (rows - count + 1), count, rows};
}

// Straight to the back end, so that the engine neither checks nor watches it.
void StoreWatch::repeat_exactly(const MapCall& call) {
  const Precision fp64{formats::fp64};
  const Shape shape =
      rows_.count == rows_.of ? call.shape : Shape{rows_.count, call.shape.columns()};
  std::vector<Tensor> parts(call.inputs.size());
  std::vector<Operand> inputs(call.inputs.begin(), call.inputs.end());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!call.program.reads(i)) continue;
    const std::optional<Spread> spread = spread_of(inputs[i], call.shape);
    if (spread == Spread::full || spread == Spread::column) {
      inputs[i] = parts[i] = rows_.cut(*inputs[i].tensor);
    }
  }
  std::vector<Tensor> outputs;
  for (std::size_t j = 0; j < call.outputs.size(); ++j) {
    const bool sums = call.program.results()[j].reduction != Reduction::none;
    outputs.push_back(
        engine_.empty(sums ? call.outputs[j].shape() : shape, fp64, Contents::measurement));
  }
  engine_.backend().map({call.program, shape, inputs, outputs, fp64, {.may_overflow = true}});
  for (std::size_t j = 0; j < outputs.size(); ++j) {
    if (pending_.at(j).wanted) pending_.at(j).exact.read(engine_, outputs[j]);
  }
}

void StoreWatch::before(const MapCall& call) {
  bool any = false;
  for (std::size_t j = 0; j < call.outputs.size(); ++j) {
    const Tensor& output = call.outputs[j];
    const bool rounds =
        output.contents() == Contents::values || output.contents() == Contents::master;
    any |= pending_.at(j).wanted = rounds && !call.site.owner.empty() && filter_(call.site, output);
  }
  if (!any) return;
  rows_ = choose_rows(call);
  repeat_exactly(call);
  for (std::size_t j = 0; j < call.outputs.size(); ++j) {
    Pending& pending = pending_.at(j);
    pending.previous.values.clear();
    if (pending.wanted && is_updated_in_place(call, j)) {
      pending.previous.read(engine_, rows_.cut(call.outputs[j]));
    }
  }
}

void StoreWatch::after(const MapCall& call) {
  for (std::size_t j = 0; j < call.outputs.size(); ++j) {
    auto& [wanted, exact, previous] = pending_.at(j);
    if (!wanted) continue;
    stored_.read(engine_, rows_.cut(call.outputs[j]));
    exact.format = stored_.format;
    exact.scale = stored_.scale;
    const std::vector<double> elements = exact.elements();
    const std::size_t place = place_of(call.site, stored_);
    StoreStatistics& sums = stores_[place];
    ++sums.stores;
    sums.elements += elements.size();
    histograms_[place].scale = sums.scale = std::max(sums.scale, stored_.scale);
    histograms_[place].add(elements);
    Counter counter(sums);
    for (std::size_t i = 0; i < elements.size(); ++i) {
      const double stored = stored_.values[i];
      const bool beyond = counter.add_result(exact.values[i], elements[i], stored);
      if (previous.values.empty()) continue;
      counter.add_update(exact.values[i] - previous.values[i],
                         !beyond && stored == previous.values[i]);
    }
  }
}

std::size_t StoreWatch::place_of(const Site& site, const HostTensor& stored) {
  std::string name = fmt::format("{} {}", site.owner, site.what);
  for (std::size_t place = stores_.size(); place-- > 0;) {
    if (stores_[place].tensor == name && stores_[place].format == stored.format) return place;
  }
  histograms_.push_back({name, stored.format, stored.scale, true});
  stores_.push_back({std::move(name), stored.format, stored.scale});
  return stores_.size() - 1;
}

}  // namespace halp
