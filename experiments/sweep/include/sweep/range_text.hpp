// Text that stands for several values, such as "2..8" or "e2..8m1..10".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace halp::sweep {

/// Text in which each `A..B` stands for the whole numbers from A to B. The last range runs fastest.
///
/// A minus sign belongs to A only at the start or after `=`, so "1e-1..3" is 1e-1, 1e-2 and 1e-3.
class RangeText {
 public:
  /// \throws InputError for a `..` that is not a rising range of whole numbers.
  explicit RangeText(std::string_view text);
  /// One value, whatever it holds.
  static RangeText literal(std::string_view text);

  bool has_ranges() const { return !ranges_.empty(); }
  /// How many values there are, which may be more than an integer holds.
  double size() const;
  /// A value, counted from 0.
  std::string at(std::uint64_t index) const;

 private:
  struct Range {
    std::string before;
    std::int64_t first;
    std::uint64_t count;
  };

  std::vector<Range> ranges_;
  std::string after_;
};

}  // namespace halp::sweep
