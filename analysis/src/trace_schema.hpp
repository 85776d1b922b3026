// The places and columns of a trace's matrices, for its writer and its reader.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "halp/solvers/statistics.hpp"

namespace halp::schema {

struct Matrix {
  const char* path;
  const char* head;      // Names of columns, separated by spaces.
  std::size_t bins = 0;  // So many more follow those: bin0, bin1 and so on.

  std::vector<std::string> columns() const;
};

inline constexpr Matrix tensors{"statistics/tensors",
                                "step tensor elements center_norm delta_norm full_grad_norm scale "
                                "fold_error fold_lost"};
inline constexpr Matrix stores{"statistics/stores",
                               "step tensor format scale stores elements overflow saturated "
                               "underflow subnormal updates lost norm error_norm update_norm "
                               "lost_norm saturated_norm underflow_norm"};
inline constexpr Matrix histograms{"statistics/histograms",
                                   "step tensor format scale before_rounding min_positive "
                                   "min_normal max zeros non_finite top_exponent",
                                   ExponentHistogram::bins};
inline constexpr Matrix error_budget{"statistics/error_budget",
                                     "step tensor gradient_norm sampling_error sampling_variance "
                                     "rounding_error total_error"};
inline constexpr Matrix snapshot_index{"snapshots/index", "step loss"};
inline constexpr Matrix snapshot_layout{"snapshots/layout",
                                        "trained offset size rank dim0 dim1 dim2 dim3"};

/// Those that grow with the run, in the order in which they are written.
inline constexpr std::array growing{histograms, stores, tensors, error_budget, snapshot_index};

inline constexpr const char* names = "statistics/names";
inline constexpr const char* snapshot_names = "snapshots/names";
inline constexpr std::array snapshot_parts{"snapshots/center", "snapshots/delta",
                                           "snapshots/gradient"};

/// The words of a text.
std::vector<std::string> words(const std::string& text);

}  // namespace halp::schema
