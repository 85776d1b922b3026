#include "sweep/bit_search.hpp"

#include <algorithm>
#include <optional>

namespace halp::sweep {
namespace {

class Search {
 public:
  Search(Widths least, Widths most, const Trial& trial)
      : least_(least), most_(most), trial_(trial) {}

  /// Ends having tried every format with as many bits as the best, or one fewer.
  void run() {
    // Two bisections find a corner of the staircase that parts success from failure: the fewest
    // mantissa bits when range is no obstacle, and then the fewest exponent bits for those.
    const std::optional<Widths> first = narrow(most_, &Widths::mantissa);
    if (!first) return;
    narrow(*first, &Widths::exponent);

    // A better corner would be covered by a format of one bit fewer. The open ones come first: if
    // one of them succeeds, the rest are not needed.
    for (int bits = 0; bits != best().front().bits();) {
      bits = best().front().bits();
      try_open(bits - 1);
      if (best().front().bits() == bits) try_all(with_bits(bits - 1));
      if (best().front().bits() < bits) narrow(best().front(), &Widths::mantissa);
    }
    try_all(with_bits(best().front().bits()));  // Other splits may do as well.
  }

  BitSearch result() const {
    BitSearch found{tried_, best(), {}};
    for (const auto& [wide, wide_reached] : tried_) {
      for (const auto& [small, small_reached] : tried_) {
        if (wide_reached || !small_reached || !wide.covers(small)) continue;
        found.contradictions.emplace_back(wide, small);
        break;
      }
    }
    return found;
  }

 private:
  std::vector<Widths> best() const {
    std::vector<Widths> best;
    for (const auto& [widths, reached] : tried_) {
      if (!reached || (!best.empty() && widths.bits() > best[0].bits())) continue;
      if (!best.empty() && widths.bits() < best[0].bits()) best.clear();
      best.push_back(widths);
    }
    return best;
  }

  bool is_ruled_out(Widths widths) const {
    return std::any_of(tried_.begin(), tried_.end(), [widths](const auto& known) {
      return !known.second && known.first.covers(widths);
    });
  }

  std::vector<Widths> with_bits(int bits) const {
    std::vector<Widths> formats;
    for (int exponent = least_.exponent; exponent <= most_.exponent; ++exponent) {
      const Widths widths{exponent, bits - 1 - exponent};
      if (widths.covers(least_) && most_.covers(widths)) formats.push_back(widths);
    }
    return formats;
  }

  void try_all(std::vector<Widths> formats) {
    std::erase_if(formats, [this](Widths widths) { return tried_.contains(widths); });
    if (formats.empty()) return;
    const std::vector<bool> reached = trial_(formats);
    for (std::size_t i = 0; i < formats.size(); ++i) tried_[formats[i]] = reached.at(i);
  }

  /// Tries the formats of that many bits that no failure rules out.
  void try_open(int bits) {
    std::vector<Widths> formats = with_bits(bits);
    std::erase_if(formats, [this](Widths widths) { return is_ruled_out(widths); });
    try_all(formats);
  }

  /// The format `from` with one field bisected down to the least that reaches the target, if any.
  std::optional<Widths> narrow(Widths from, int Widths::*field) {
    const auto with = [&](int width) {
      Widths widths = from;
      widths.*field = width;
      return widths;
    };
    const bool known = tried_.contains(from) && tried_.at(from);
    int good = from.*field + (known ? 0 : 1);
    int bad = least_.*field - 1;
    while (bad + 1 < good && is_ruled_out(with(bad + 1))) ++bad;
    while (bad + 1 < good) {
      const int middle = bad + (good - bad) / 2;
      try_all({with(middle)});
      (tried_.at(with(middle)) ? good : bad) = middle;
    }
    return good <= from.*field ? std::optional(with(good)) : std::nullopt;
  }

  Widths least_;
  Widths most_;
  const Trial& trial_;
  std::map<Widths, bool> tried_;
};

}  // namespace

BitSearch search_bits(Widths least, Widths most, const Trial& trial) {
  Search search(least, most, trial);
  search.run();
  return search.result();
}

}  // namespace halp::sweep
