#include "runtime/drivers/host/memory.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <mutex>

#include "runtime/image.hpp"

namespace tessera::detail {
namespace {

class PooledAllocator final : public Allocator {
public:
  ~PooledAllocator() override { trim(); }

  void* allocate(std::size_t bytes, int64_t /*device*/, MemoryKind /*kind*/) override {
    const std::scoped_lock lock(mutex_);
    if (const auto found = free_.find(bytes); found != free_.end() && !found->second.empty()) {
      void* data = found->second.back();
      found->second.pop_back();
      kept_ -= bytes;
      return data;
    }
    if (void* data = obtain(bytes)) return data;
    trim();
    return obtain(bytes);
  }

  void deallocate(void* data, std::size_t bytes, int64_t /*device*/, MemoryKind /*kind*/) noexcept override {
    const std::scoped_lock lock(mutex_);
    if (kept_ + bytes > most_kept) trim();
    try {
      free_[bytes].push_back(data);
      kept_ += bytes;
    } catch (const std::bad_alloc&) {
      release(data, bytes);
    }
  }

private:
  static constexpr std::size_t most_kept = std::size_t{1} << 30;
  static constexpr std::size_t page = 4096;
  static constexpr std::size_t huge_page = std::size_t{2} << 20;

  /// The word before a mapped block holds the start of its mapping.
  static void*& mapping_of(void* data) { return static_cast<void**>(data)[-1]; }
  static std::size_t mapped_bytes(std::size_t bytes) { return bytes + 2 * huge_page + 16 * page; }

  void* obtain(std::size_t bytes) {
    if (bytes < huge_page / 2) return std::aligned_alloc(buffer_alignment, bytes);
    void* mapping = ::mmap(nullptr, mapped_bytes(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    ::madvise(mapping, mapped_bytes(bytes), MADV_HUGEPAGE);
    // Arrays that start at the same offset in their pages would fight for the same cache sets.
    const std::size_t stagger = (++blocks_ % 13 + 1) * (page + 5 * buffer_alignment);
    void* data = static_cast<std::byte*>(mapping) + (-reinterpret_cast<std::uintptr_t>(mapping) % huge_page) + stagger;
    mapping_of(data) = mapping;
    return data;
  }

  static void release(void* data, std::size_t bytes) {
    if (bytes < huge_page / 2) std::free(data);
    else ::munmap(mapping_of(data), mapped_bytes(bytes));
  }

  void trim() {
    for (const auto& [bytes, blocks] : free_) {
      for (void* data : blocks) release(data, bytes);
    }
    free_.clear();
    kept_ = 0;
  }

  std::mutex mutex_;
  std::unordered_map<std::size_t, std::vector<void*>> free_;
  std::size_t kept_ = 0;
  std::size_t blocks_ = 0;
};

}  // namespace

std::shared_ptr<Allocator> make_pooled_allocator() { return std::make_shared<PooledAllocator>(); }

std::shared_ptr<std::byte> allocate(const std::shared_ptr<Allocator>& allocator, int64_t bytes, int64_t device,
                                    MemoryKind kind) {
  const auto size = static_cast<std::size_t>(round_up(std::max<int64_t>(bytes, 1), buffer_alignment));
  void* data = allocator->allocate(size, device, kind);
  if (data == nullptr) throw DeviceError("out of memory: device {} cannot allocate {} bytes", device, bytes);
  return {static_cast<std::byte*>(data), [=](std::byte* block) { allocator->deallocate(block, size, device, kind); }};
}

}  // namespace tessera::detail
