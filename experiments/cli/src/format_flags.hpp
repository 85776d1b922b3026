// The flags with which `halp round` and `halp formats` change a format.
#pragma once

#include <string>

#include "command_line.hpp"
#include "halp/emu/format.hpp"

namespace halp::cli {

/// --bias, --flush-to-zero and --saturate, each of which stands for a modifier of the name.
class FormatFlags {
 public:
  explicit FormatFlags(CommandLine& line);
  FormatFlags(const FormatFlags&) = delete;
  FormatFlags& operator=(const FormatFlags&) = delete;

  /// The modifiers of the flags that were given.
  std::string modifiers() const;
  /// `format`, as they change it.
  Format apply(const Format& format) const;

 private:
  std::string bias_;
  bool flush_ = false;
  bool saturate_ = false;
};

}  // namespace halp::cli
