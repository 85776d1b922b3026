#include "evidence.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace halp {
namespace {

constexpr std::array<std::pair<const char*, double StoreTotals::*>, 6> counts{
    {{"elements", &StoreTotals::elements},
     {"saturated", &StoreTotals::saturated},
     {"underflow", &StoreTotals::underflow},
     {"subnormal", &StoreTotals::subnormal},
     {"updates", &StoreTotals::updates},
     {"lost", &StoreTotals::lost}}};
constexpr std::array<std::pair<const char*, double StoreTotals::*>, 6> norms{
    {{"norm", &StoreTotals::squares},
     {"error_norm", &StoreTotals::error_squares},
     {"update_norm", &StoreTotals::update_squares},
     {"lost_norm", &StoreTotals::lost_squares},
     {"saturated_norm", &StoreTotals::saturated_squares},
     {"underflow_norm", &StoreTotals::underflow_squares}}};

StoreTotals read_row(const Table& table, std::size_t row) {
  StoreTotals totals;
  for (const auto& [column, field] : counts) totals.*field = table[column][row];
  for (const auto& [column, field] : norms) totals.*field = std::pow(table[column][row], 2);
  return totals;
}

std::vector<StoreTotals> sum_stores(const Trace& trace, double from_step) {
  const Table& table = trace.stores;
  const auto steps = table["step"];
  const auto tensors = table["tensor"];
  const auto formats = table["format"];
  std::map<std::pair<double, double>, StoreTotals> by_name;
  for (std::size_t row = table.rows(); row-- > 0;) {
    const auto [place, added] = by_name.try_emplace({tensors[row], formats[row]});
    if (added) {
      place->second = {trace.names.at(static_cast<std::size_t>(tensors[row])),
                       trace.names.at(static_cast<std::size_t>(formats[row]))};
    }
    if (added || steps[row] >= from_step) place->second.add(read_row(table, row));
  }
  std::vector<StoreTotals> all;
  all.reserve(by_name.size());
  for (auto& [key, totals] : by_name) all.push_back(std::move(totals));
  return all;
}

}  // namespace

void StoreTotals::add(const StoreTotals& other) {
  for (const auto& fields : {counts, norms}) {
    for (const auto& [column, field] : fields) this->*field += other.*field;
  }
}

bool StoreTotals::moves_weights() const {
  return updates > 0 &&
         (name.ends_with(" value") || name.ends_with(" delta") || name.ends_with(" code"));
}

bool StoreTotals::is_gradient() const {
  return name.ends_with(" gradient") || name.ends_with(" gradient at the centre") ||
         name.ends_with(" momentum");
}

Role StoreTotals::role() const {
  if (name.ends_with(" momentum")) return Role::momentum;
  if (is_gradient()) return Role::gradient;
  const bool of_weights = moves_weights() || name.ends_with(" weight") ||
                          name.ends_with(" snapshot") || name.ends_with(" copy");
  return of_weights ? Role::weight : Role::activation;
}

std::string StoreTotals::layer() const {
  const std::string owner = name.substr(0, name.find(' '));
  const bool of_parameter =
      owner.find(".weight") != std::string::npos || owner.find(".bias") != std::string::npos;
  return of_parameter ? owner.substr(0, owner.rfind('.')) : owner;
}

double share(double squares, double of) { return of > 0 ? std::sqrt(squares / of) : 0; }

std::optional<double> root_mean_square(const Table& table, std::string_view column,
                                       double from_step) {
  const auto steps = table["step"];
  const auto values = table[column];
  double squares = 0;
  double count = 0;
  std::optional<double> last_step;
  for (std::size_t row = 0; row < steps.size(); ++row) {
    if (steps[row] < from_step || !std::isfinite(values[row])) continue;
    squares += values[row] * values[row];
    count += last_step != steps[row] ? 1 : 0;
    last_step = steps[row];
  }
  return count > 0 ? std::optional(std::sqrt(squares / count)) : std::nullopt;
}

Evidence::Evidence(const Trace& trace, double from_step, double weight_decay)
    : stores(sum_stores(trace, from_step)),
      center_norm(root_mean_square(trace.tensors, "center_norm", from_step)),
      delta_norm(root_mean_square(trace.tensors, "delta_norm", from_step)),
      fold_error(root_mean_square(trace.tensors, "fold_error", from_step)),
      step_norm(root_mean_square(trace.steps, "grad_norm", from_step)) {
  double most_lost = -1;
  for (const StoreTotals& store : stores) {
    if (!store.moves_weights()) continue;
    updates.add(store);
    if (store.lost_squares <= most_lost) continue;
    most_lost = store.lost_squares;
    updates.name = store.name;
    updates.format = store.format;
  }
  // A trace without statistics has these norms in other forms.
  if (!delta_norm) delta_norm = root_mean_square(trace.recenterings, "delta_norm", from_step);
  const std::optional<double> regularizer = root_mean_square(trace.steps, "regularizer", from_step);
  if (!center_norm && regularizer && weight_decay > 0) {
    center_norm = std::sqrt(2 * *regularizer / weight_decay);
  }
}

}  // namespace halp
