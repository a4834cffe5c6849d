#include "runtime/memory.hpp"

#include "image/image.hpp"

namespace tessera::detail {
namespace {

class Pool final : public Allocator {
public:
  Pool(std::unique_ptr<Allocator> source, Keeping keeping, std::function<int64_t(int64_t, MemoryKind)> home)
      : source_(std::move(source)), keeping_(keeping), home_(std::move(home)) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() override { trim(); }

  void* allocate(std::size_t bytes, int64_t device, MemoryKind kind) override {
    const std::scoped_lock lock(mutex_);
    MemoryUse& use = uses_[device];
    void* data = take_kept(bytes, home_(device, kind));
    if (data == nullptr) data = take_new(bytes, device, kind);
    if (data == nullptr) return nullptr;
    if (kind == MemoryKind::device) {
      use.bytes += static_cast<int64_t>(bytes);
      use.peak_bytes = std::max(use.peak_bytes, use.bytes);
    }
    in_use_ += bytes;
    most_in_use_ = std::max(most_in_use_, in_use_);
    return data;
  }

  void deallocate(void* data, std::size_t bytes, int64_t device, MemoryKind kind) noexcept override {
    const std::scoped_lock lock(mutex_);
    in_use_ -= bytes;
    if (kind == MemoryKind::device) uses_.find(device)->second.bytes -= static_cast<int64_t>(bytes);
    if (keeping_ == Keeping::little && kept_ + bytes > always_kept) trim();
    try {
      free_[{bytes, home_(device, kind)}].push_back({data, device, kind});
      kept_ += bytes;
    } catch (const std::bad_alloc&) {
      source_->deallocate(data, bytes, device, kind);
    }
  }

  void release() {
    const std::scoped_lock lock(mutex_);
    trim();
  }

  MemoryUse use_of(int64_t device) {
    const std::scoped_lock lock(mutex_);
    return uses_[device];
  }

private:
  static constexpr std::size_t always_kept = std::size_t{1} << 30;
  /// Blocks are reused only at their own size, so programs that take turns each keep a working set.
  static constexpr std::size_t working_sets_kept = 4;

  struct Block {
    void* data;
    int64_t device;
    MemoryKind kind;
  };

  void* take_kept(std::size_t bytes, int64_t home) {
    const auto found = free_.find({bytes, home});
    if (found == free_.end() || found->second.empty()) return nullptr;
    void* data = found->second.back().data;
    found->second.pop_back();
    kept_ -= bytes;
    return data;
  }

  void* take_new(std::size_t bytes, int64_t device, MemoryKind kind) {
    if (kept_ > std::max(always_kept, working_sets_kept * most_in_use_)) trim();
    if (void* data = source_->allocate(bytes, device, kind)) return data;
    trim();
    return source_->allocate(bytes, device, kind);
  }

  void trim() {
    for (const auto& [key, blocks] : free_) {
      for (const Block& block : blocks) source_->deallocate(block.data, key.first, block.device, block.kind);
    }
    free_.clear();
    kept_ = 0;
  }

  std::unique_ptr<Allocator> source_;
  Keeping keeping_;
  std::function<int64_t(int64_t, MemoryKind)> home_;
  std::mutex mutex_;
  std::map<std::pair<std::size_t, int64_t>, std::vector<Block>> free_;  ///< By size and home.
  std::map<int64_t, MemoryUse> uses_;                                   ///< By device.
  std::size_t kept_ = 0;
  std::size_t in_use_ = 0;
  std::size_t most_in_use_ = 0;
};

}  // namespace

std::shared_ptr<Allocator> pooled(std::unique_ptr<Allocator> source, Keeping keeping,
                                  std::function<int64_t(int64_t, MemoryKind)> home) {
  return std::make_shared<Pool>(std::move(source), keeping, std::move(home));
}

void release_kept(Allocator& allocator) {
  if (auto* pool = dynamic_cast<Pool*>(&allocator)) pool->release();
}

std::optional<MemoryUse> memory_use(Allocator& allocator, int64_t device) {
  auto* pool = dynamic_cast<Pool*>(&allocator);
  return pool != nullptr ? std::optional(pool->use_of(device)) : std::nullopt;
}

std::shared_ptr<std::byte> allocate(const std::shared_ptr<Allocator>& allocator, int64_t bytes, int64_t device,
                                    MemoryKind kind) {
  const auto size = static_cast<std::size_t>(round_up(std::max<int64_t>(bytes, 1), buffer_alignment));
  void* data = allocator->allocate(size, device, kind);
  if (data == nullptr) throw DeviceError("out of memory: device {} cannot allocate {} bytes", device, bytes);
  return {static_cast<std::byte*>(data), [=](std::byte* block) { allocator->deallocate(block, size, device, kind); }};
}

}  // namespace tessera::detail
