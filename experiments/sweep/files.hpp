// Locking, reading and writing the small files of a sweep's folder.
#pragma once

#include "support/descriptor.hpp"
#include "support/file_lock.hpp"
#include "support/staged_file.hpp"
