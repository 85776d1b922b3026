// An HTTP server on 127.0.0.1 that plays a script.
#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace halp::test {

struct Reply {
  std::string bytes;    ///< Sent as they are.
  bool stalls = false;  ///< Then keep the connection open, until the client leaves.
};

inline Reply reply(int status, const std::string& body = "", const std::string& headers = "") {
  return {"HTTP/1.1 " + std::to_string(status) + " Status\r\n" + headers +
          "Connection: close\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" +
          body};
}

/// Gives the replies in order, whatever is asked for, and the last one ever after.
class LoopbackServer {
 public:
  explicit LoopbackServer(std::vector<Reply> replies) : replies_(std::move(replies)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (bind(listener_, generic, size) != 0 || listen(listener_, 8) != 0 ||
        getsockname(listener_, generic, &size) != 0) {
      throw std::runtime_error("cannot listen on the loopback interface");
    }
    url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    thread_ = std::thread([this] {
      for (int client = 0; (client = accept(listener_, nullptr, nullptr)) >= 0; close(client)) {
        serve(client);
      }
    });
  }
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;
  ~LoopbackServer() {
    shutdown(listener_, SHUT_RDWR);
    thread_.join();
    close(listener_);
  }

  const std::string& url() const { return url_; }
  /// The paths asked for so far.
  std::vector<std::string> requests() const {
    const std::lock_guard lock(mutex_);
    return requests_;
  }

 private:
  void serve(int client) {
    std::string request;
    char byte = 0;
    while (!request.ends_with("\r\n\r\n")) {
      if (recv(client, &byte, 1, 0) != 1) return;
      request += byte;
    }
    const Reply& next = replies_.at(std::min(requests_.size(), replies_.size() - 1));
    {
      const std::lock_guard lock(mutex_);
      const std::size_t start = request.find(' ') + 1;
      requests_.push_back(request.substr(start, request.find(' ', start) - start));
    }
    send(client, next.bytes.data(), next.bytes.size(), MSG_NOSIGNAL);
    if (next.stalls) recv(client, &byte, 1, 0);
  }

  std::vector<Reply> replies_;
  int listener_ = socket(AF_INET, SOCK_STREAM, 0);
  std::string url_;
  mutable std::mutex mutex_;
  std::vector<std::string> requests_;
  std::thread thread_;
};

}  // namespace halp::test
