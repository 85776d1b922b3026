// One attempt at one URL, with libcurl.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "halp/experiments/fetch.hpp"
#include "support/staged_file.hpp"

namespace halp {

/// A fault of the network, a server or what it sent, which another home need not share.
struct DownloadError : std::runtime_error {
  enum Kind : std::uint8_t {
    passing,  ///< The same request may yet succeed.
    lasting,
  };

  DownloadError(Kind its_kind, const std::string& cause) : runtime_error(cause), kind(its_kind) {}

  Kind kind;
};

/// The URL of a file in the folder at `home`.
/// \throws InputError unless that is an http, https or file URL.
std::string url_in(const std::string& home, const std::string& name);

/// Writes what is at `url`, as it is sent. \throws DownloadError, also beyond `most_bytes`.
void download(const std::string& url, std::uint64_t most_bytes, std::chrono::seconds stall_limit,
              FetchObserver& observer, StagedFile& to);

}  // namespace halp
