#include "runtime/memory.hpp"

#include "runtime/image.hpp"

namespace tessera::detail {
namespace {

class Pool final : public Allocator {
public:
  Pool(std::unique_ptr<Allocator> source, std::function<int64_t(int64_t, MemoryKind)> home)
      : source_(std::move(source)), home_(std::move(home)) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() override { trim(); }

  void* allocate(std::size_t bytes, int64_t device, MemoryKind kind) override {
    const std::scoped_lock lock(mutex_);
    if (const auto found = free_.find({bytes, home_(device, kind)}); found != free_.end() && !found->second.empty()) {
      void* data = found->second.back().data;
      found->second.pop_back();
      kept_ -= bytes;
      return data;
    }
    if (void* data = source_->allocate(bytes, device, kind)) return data;
    trim();
    return source_->allocate(bytes, device, kind);
  }

  void deallocate(void* data, std::size_t bytes, int64_t device, MemoryKind kind) noexcept override {
    const std::scoped_lock lock(mutex_);
    if (kept_ + bytes > most_kept) trim();
    try {
      free_[{bytes, home_(device, kind)}].push_back({data, device, kind});
      kept_ += bytes;
    } catch (const std::bad_alloc&) {
      source_->deallocate(data, bytes, device, kind);
    }
  }

private:
  static constexpr std::size_t most_kept = std::size_t{1} << 30;

  struct Block {
    void* data;
    int64_t device;
    MemoryKind kind;
  };

  void trim() {
    for (const auto& [key, blocks] : free_) {
      for (const Block& block : blocks) source_->deallocate(block.data, key.first, block.device, block.kind);
    }
    free_.clear();
    kept_ = 0;
  }

  std::unique_ptr<Allocator> source_;
  std::function<int64_t(int64_t, MemoryKind)> home_;
  std::mutex mutex_;
  std::map<std::pair<std::size_t, int64_t>, std::vector<Block>> free_;  ///< By size and home.
  std::size_t kept_ = 0;
};

}  // namespace

std::shared_ptr<Allocator> pooled(std::unique_ptr<Allocator> source, std::function<int64_t(int64_t, MemoryKind)> home) {
  return std::make_shared<Pool>(std::move(source), std::move(home));
}

std::shared_ptr<std::byte> allocate(const std::shared_ptr<Allocator>& allocator, int64_t bytes, int64_t device,
                                    MemoryKind kind) {
  const auto size = static_cast<std::size_t>(round_up(std::max<int64_t>(bytes, 1), buffer_alignment));
  void* data = allocator->allocate(size, device, kind);
  if (data == nullptr) throw DeviceError("out of memory: device {} cannot allocate {} bytes", device, bytes);
  return {static_cast<std::byte*>(data), [=](std::byte* block) { allocator->deallocate(block, size, device, kind); }};
}

}  // namespace tessera::detail
