#include "halp/analysis/damage.hpp"

#include "evidence.hpp"

namespace halp {

std::vector<Damage> damage_in(const Trace& trace) {
  std::vector<Damage> rows;
  for (const StoreTotals& store : Evidence(trace, 0, 0).stores) {
    const double whole = store.moves_weights() ? store.update_squares : store.squares;
    rows.push_back({store.layer(), store.role(), share(store.error_squares, whole),
                    share(store.saturated_squares, whole), share(store.underflow_squares, whole)});
  }
  return rows;
}

}  // namespace halp
