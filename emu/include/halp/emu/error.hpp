/// \file
/// The exception for bad input.
#pragma once

#include <stdexcept>

namespace halp {

/// A bad name, option or file. The message names the cause and is fit to show to a user.
class InputError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

}  // namespace halp
