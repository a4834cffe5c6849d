#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "image/image.hpp"
#include "runtime/memory.hpp"

namespace tessera::detail {
namespace {

/// Large blocks get huge pages.
class Pages final : public Allocator {
public:
  void* allocate(std::size_t bytes, int64_t /*device*/, MemoryKind /*kind*/) override {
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

  void deallocate(void* data, std::size_t bytes, int64_t /*device*/, MemoryKind /*kind*/) noexcept override {
    if (bytes < huge_page / 2) std::free(data);
    else ::munmap(mapping_of(data), mapped_bytes(bytes));
  }

private:
  static constexpr std::size_t page = 4096;
  static constexpr std::size_t huge_page = std::size_t{2} << 20;

  /// The word before a mapped block holds the start of its mapping.
  static void*& mapping_of(void* data) { return static_cast<void**>(data)[-1]; }
  static std::size_t mapped_bytes(std::size_t bytes) { return bytes + 2 * huge_page + 16 * page; }

  std::atomic<std::size_t> blocks_ = 0;
};

}  // namespace

std::shared_ptr<Allocator> make_host_allocator() {
  return pooled(std::make_unique<Pages>(), Keeping::little, [](int64_t /*device*/, MemoryKind /*kind*/) { return 0; });
}

}  // namespace tessera::detail
