#pragma once

#include <array>
#include <memory>

#include <tessera/core/dims.hpp>

namespace tessera::detail {

/// The number of a value in its Graph.
using Id = std::int32_t;
using Ids = std::vector<Id>;

/// The operands or results of a node. The usual few take no allocation: small blocks that outlive a pass would lie
/// between those that it frees, and each later pass over a large graph would find its memory more scattered.
class NodeIds {
public:
  using value_type = Id;

  NodeIds(const Ids& ids = {}) : count_(ids.size() <= few_.size() ? static_cast<std::uint32_t>(ids.size()) : 0) {
    if (ids.size() <= few_.size()) std::copy(ids.begin(), ids.end(), few_.begin());
    else many_ = std::make_shared<const Ids>(ids);
  }
  operator Ids() const { return {begin(), end()}; }

  const Id* begin() const { return many_ ? many_->data() : few_.data(); }
  const Id* end() const { return begin() + size(); }
  std::size_t size() const { return many_ ? many_->size() : count_; }
  bool empty() const { return size() == 0; }
  const Id& operator[](std::size_t n) const { return begin()[n]; }
  Id back() const { return end()[-1]; }

  friend bool operator==(const NodeIds& a, const NodeIds& b) { return std::ranges::equal(a, b); }

private:
  std::array<Id, 3> few_{};
  std::uint32_t count_;
  std::shared_ptr<const Ids> many_;
};

}  // namespace tessera::detail
