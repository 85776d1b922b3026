// Letting a command finish cleanly when it is told to stop.
#pragma once

#include <initializer_list>

namespace halp {

/// From now on these signals only make stop_signalled() true. The same one again ends the program
/// at once, except SIGPIPE, which every further write raises. One that is being ignored stays so.
void catch_stop_signals(std::initializer_list<int> numbers);

/// Whether one of them has come.
bool stop_signalled();

}  // namespace halp
