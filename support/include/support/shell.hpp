// Writing commands that a user can paste into a shell.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace halp {

/// `text` as one word of a POSIX shell's command, quoted only if it must be.
std::string shell_word(std::string_view text);

/// Each of `words` as by shell_word, with spaces between them.
std::string shell_words(std::span<const std::string> words);

}  // namespace halp
