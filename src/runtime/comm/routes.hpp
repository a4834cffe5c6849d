#pragma once

#include <map>
#include <set>

#include "runtime/transports/transport.hpp"
#include "support/digest.hpp"

namespace tessera::detail {

/// What all ends of a transport send each other at once. Every process has the same, so they agree on which parts of it
/// are collectives.
class Routes {
public:
  explicit Routes(int64_t ends) : sent_(ends), partners_(ends) {}

  /// What a block takes in a message, so that the next one is aligned.
  static int64_t room(int64_t bytes) { return round_up(bytes, 16); }

  /// Appends a block to the message from `sender` to `receiver`. Blocks with equal `content` hold the same bytes.
  void add(int64_t sender, int64_t receiver, int64_t bytes, const Dims& content) {
    Payload& payload = sent_[sender][receiver];
    payload.bytes += room(bytes);
    payload.content = XXH3_64bits_withSeed(content.data(), content.size() * sizeof(int64_t), payload.content);
    partners_[sender].insert({sender, receiver});
    partners_[receiver].insert({sender, receiver});
  }

  /// All processes call it together.
  Post post_of(int64_t end, Transport& transport) const {
    Dims colors = sequence(std::ssize(sent_));
    bool any_gathers = false;
    for (int64_t first = 0; first < std::ssize(sent_); ++first) {
      if (!leads_collective(first)) continue;
      for (const int64_t member : partners_[first]) colors[member] = first;
      any_gathers = any_gathers || is_all_gather(partners_[first]);
    }
    Post post{.group = colors == sequence(std::ssize(sent_)) ? 0 : transport.group(colors, any_gathers)};
    const std::set<int64_t>& peers = partners_[end];
    if (leads_collective(colors[end]))
      post.pattern = is_all_gather(peers) ? Post::Pattern::all_gather : Post::Pattern::all_to_all;

    const bool gathers = post.pattern == Post::Pattern::all_gather;
    const auto append = [&](std::vector<Message>& messages, int64_t peer, int64_t sender, int64_t receiver) {
      const auto found = gathers ? sent_[sender].begin() : sent_[sender].find(receiver);
      const int64_t bytes = found == sent_[sender].end() ? 0 : found->second.bytes;
      const bool follows = !messages.empty() && !(gathers && &messages == &post.sends);
      if (bytes > 0 || post.pattern != Post::Pattern::pairs)
        messages.push_back({peer, follows ? messages.back().offset + messages.back().bytes : 0, bytes});
    };
    for (const int64_t peer : peers) {
      append(post.sends, peer, end, peer);
      append(post.receives, peer, peer, end);
    }
    return post;
  }

private:
  struct Payload {
    int64_t bytes = 0;
    std::uint64_t content = 0;  ///< A hash.
    bool operator==(const Payload&) const = default;
  };

  /// Whether `first` is the first of a group in which each end sends to all the others, and to no one else.
  bool leads_collective(int64_t first) const {
    const std::set<int64_t>& group = partners_[first];
    return !group.empty() && *group.begin() == first && std::all_of(group.begin(), group.end(), [&](int64_t member) {
      return partners_[member] == group && sent_[member].size() + 1 == group.size();
    });
  }

  bool is_all_gather(const std::set<int64_t>& group) const {
    const int64_t bytes = sent_[*group.begin()].begin()->second.bytes;
    return group.size() > 2 && std::all_of(group.begin(), group.end(), [&](int64_t member) {
             return std::all_of(sent_[member].begin(), sent_[member].end(), [&](const auto& message) {
               return message.second.bytes == bytes && message.second == sent_[member].begin()->second;
             });
           });
  }

  std::vector<std::map<int64_t, Payload>> sent_;
  /// Those that each sends to or receives from, and itself if there are any.
  std::vector<std::set<int64_t>> partners_;
};

}  // namespace tessera::detail
