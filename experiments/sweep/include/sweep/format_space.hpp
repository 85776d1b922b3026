// The formats among which halp minbits chooses: a range of eXmY, or a list of names.
#pragma once

#include <optional>
#include <string_view>

#include "sweep/bit_search.hpp"

namespace halp::sweep {

struct Candidate {
  std::string name;  // As --format takes it.
  double bits = 0;   // For each value, with its share of a block's scale.
  Widths widths{};   // Of an element.
};

/// A position in FormatSpace::formats().
using FormatIndex = std::size_t;

/// One way to save bits: for each format, a narrower one, or itself if this way offers none.
using Narrowing = std::vector<FormatIndex>;

/// As Trial.
using FormatTrial = std::function<std::vector<bool>(const std::vector<FormatIndex>&)>;

/// As BitSearch.
struct FormatSearch {
  std::vector<FormatIndex> best;
  std::vector<std::pair<FormatIndex, FormatIndex>> contradictions;
};

class FormatSpace {
 public:
  static constexpr std::size_t most_names = 200;

  /// Every eXmY from `least` to `most` in both fields.
  FormatSpace(Widths least, Widths most);
  /// Such as "mxfp4,nvfp4,int4..6". A format that is named twice counts once, and mxfp6 or mxfp8
  /// stands for both of its kinds.
  /// \throws InputError for an unknown name, or more than most_names.
  explicit FormatSpace(std::string_view names);

  /// The last has the most bits.
  const std::vector<Candidate>& formats() const { return formats_; }
  bool is_named() const { return is_named_; }

  /// Finds the formats that reach a target with the fewest bits. A range goes to search_bits. Names
  /// have no order of merit, so all are tried, from the narrowest up to the width that succeeds.
  FormatSearch search(const FormatTrial& trial) const;

  /// In a range: a mantissa bit fewer, and an exponent bit fewer. Among names: going to each format
  /// from any that is wider, from the widest down.
  std::vector<Narrowing> narrowings() const;

 private:
  FormatIndex index_of(Widths widths) const;
  FormatSearch search_names(const FormatTrial& trial) const;

  std::vector<Candidate> formats_;
  bool is_named_;
};

}  // namespace halp::sweep
