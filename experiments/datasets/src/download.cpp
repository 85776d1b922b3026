#include "download.hpp"

#include <curl/curl.h>
#include <fmt/format.h>

#include <array>
#include <exception>
#include <memory>

#include "halp/emu/error.hpp"

namespace halp {
namespace {

std::string url_part(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  curl_url_get(url, part, &text, 0);
  const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
  return text != nullptr ? text : "";
}

/// What libcurl's callbacks share. An exception must not pass through C, so it waits here.
struct Transfer {
  static std::size_t on_bytes(char* bytes, std::size_t /*one*/, std::size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      transfer.received += count;
      if (transfer.received > transfer.most_bytes) {
        throw DownloadError(
            DownloadError::lasting,
            fmt::format("it is above its size limit of {} bytes", transfer.most_bytes));
      }
      transfer.file.write({bytes, count});
      return count;
    } catch (...) {
      transfer.thrown = std::current_exception();
      return 0;
    }
  }

  static int on_progress(void* self, curl_off_t total, curl_off_t, curl_off_t, curl_off_t) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      if (transfer.observer.should_stop()) throw FetchStopped();
      transfer.observer.on_progress(transfer.received, static_cast<std::uint64_t>(total));
      return 0;
    } catch (...) {
      transfer.thrown = std::current_exception();
      return 1;
    }
  }

  StagedFile& file;
  FetchObserver& observer;
  std::uint64_t most_bytes;
  std::uint64_t received = 0;
  std::exception_ptr thrown;
};

DownloadError::Kind kind_of(CURLcode code, long http_status) {
  switch (code) {
    case CURLE_HTTP_RETURNED_ERROR:  // 408 is a time-out, and 429 "too many requests".
      return http_status >= 500 || http_status == 408 || http_status == 429
                 ? DownloadError::passing
                 : DownloadError::lasting;
    case CURLE_FILE_COULDNT_READ_FILE:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT: return DownloadError::lasting;
    default: return DownloadError::passing;
  }
}

}  // namespace

std::string url_in(const std::string& home, const std::string& name) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  if (!url) throw std::bad_alloc();
  const bool parsed = curl_url_set(url.get(), CURLUPART_URL, home.c_str(), 0) == CURLUE_OK;
  const std::string scheme = parsed ? url_part(url.get(), CURLUPART_SCHEME) : "";
  if (scheme != "http" && scheme != "https" && scheme != "file") {
    throw InputError(
        fmt::format("'{}' is not a valid http://, https:// or file:/// URL. It should be that of "
                    "the folder that holds {}",
                    home, name));
  }
  std::string path = url_part(url.get(), CURLUPART_PATH);
  path += (path.ends_with('/') ? "" : "/") + name;
  if (curl_url_set(url.get(), CURLUPART_PATH, path.c_str(), 0) != CURLUE_OK) throw std::bad_alloc();
  return url_part(url.get(), CURLUPART_URL);
}

void download(const std::string& url, std::uint64_t most_bytes, std::chrono::seconds stall_limit,
              FetchObserver& observer, StagedFile& to) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(
      started == CURLE_OK ? curl_easy_init() : nullptr, curl_easy_cleanup);
  if (!curl) throw std::runtime_error("libcurl cannot start");
  const auto set = [&](CURLoption option, auto value) {
    if (const CURLcode code = curl_easy_setopt(curl.get(), option, value); code != CURLE_OK) {
      throw std::runtime_error(
          fmt::format("libcurl refuses an option: {}", curl_easy_strerror(code)));
    }
  };

  Transfer transfer{to, observer, most_bytes};
  std::array<char, CURL_ERROR_SIZE> message{};
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_USERAGENT, "halp");
  set(CURLOPT_FOLLOWLOCATION, 1L);
  set(CURLOPT_MAXREDIRS, 10L);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
  set(CURLOPT_REDIR_PROTOCOLS_STR, "http,https");
#else
  set(CURLOPT_REDIR_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
#endif
  set(CURLOPT_FAILONERROR, 1L);
  set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(stall_limit.count()));
  set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(stall_limit.count()));
  set(CURLOPT_LOW_SPEED_LIMIT, 1000L);
  set(CURLOPT_ERRORBUFFER, message.data());
  set(CURLOPT_WRITEFUNCTION, &Transfer::on_bytes);
  set(CURLOPT_WRITEDATA, &transfer);
  set(CURLOPT_XFERINFOFUNCTION, &Transfer::on_progress);
  set(CURLOPT_XFERINFODATA, &transfer);
  set(CURLOPT_NOPROGRESS, 0L);

  const CURLcode code = curl_easy_perform(curl.get());
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  if (code == CURLE_OK) return;
  long status = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  throw DownloadError(kind_of(code, status),
                      message[0] != '\0' ? message.data() : curl_easy_strerror(code));
}

}  // namespace halp
