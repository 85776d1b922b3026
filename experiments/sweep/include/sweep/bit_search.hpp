// The search of halp minbits, apart from what it means to try a format. See docs/minbits.md.
#pragma once

#include <compare>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace halp::sweep {

/// The format eXmY.
struct Widths {
  int exponent = 0;
  int mantissa = 0;

  int bits() const { return 1 + exponent + mantissa; }
  std::string name() const {
    return 'e' + std::to_string(exponent) + 'm' + std::to_string(mantissa);
  }
  /// Whether neither field is narrower than the other's.
  bool covers(Widths other) const {
    return exponent >= other.exponent && mantissa >= other.mantissa;
  }

  auto operator<=>(const Widths&) const = default;
};

/// Tries formats, which may be done at once, and says for each whether it reaches the target.
using Trial = std::function<std::vector<bool>(const std::vector<Widths>&)>;

struct BitSearch {
  std::map<Widths, bool> tried;  // And whether each reached the target.
  std::vector<Widths> best;      // Those that did with the fewest bits. Empty if none did.
  /// Each format that failed though it covers one that reached the target, and such a one.
  std::vector<std::pair<Widths, Widths>> contradictions;
};

/// Finds, from `least` to `most` in both fields, the formats that reach a target with the fewest
/// bits. The answer is that of trying them all, if each format that covers one that reaches the
/// target does so too. In any case, all with as many bits as the best or one fewer are tried.
BitSearch search_bits(Widths least, Widths most, const Trial& trial);

}  // namespace halp::sweep
