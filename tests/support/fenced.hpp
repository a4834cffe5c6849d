#pragma once

#include <sys/mman.h>

#include <tessera/runtime.hpp>

namespace tessera::test {

/// Host memory in which a kernel that leaves its buffer crashes at once. Sanitizers do not see generated code.
/// The blocks of even devices end at a page that cannot be touched, and those of odd ones start after one.
class FencedAllocator final : public Allocator {
public:
  void* allocate(std::size_t bytes, std::int64_t device, MemoryKind /*kind*/) override {
    void* mapping = ::mmap(nullptr, inside(bytes) + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    std::byte* first = static_cast<std::byte*>(mapping) + page;
    ::mprotect(first, inside(bytes), PROT_READ | PROT_WRITE);
    std::memset(first, 0xA5, inside(bytes));
    return device % 2 == 1 ? first : first + inside(bytes) - bytes;
  }

  void deallocate(void* data, std::size_t bytes, std::int64_t /*device*/, MemoryKind /*kind*/) noexcept override {
    ::munmap(static_cast<std::byte*>(data) - reinterpret_cast<std::uintptr_t>(data) % page - page,
             inside(bytes) + 2 * page);
  }

private:
  static constexpr std::size_t page = 4096;
  static std::size_t inside(std::size_t bytes) { return (bytes + page - 1) / page * page; }
};

}  // namespace tessera::test
