#pragma once

#include <mutex>

#include "pjrt/client.hpp"

/// An array on one device. Several threads may use it at once.
struct PJRT_Buffer {
  /// `place` has the device and the memory kind of `array`.
  PJRT_Buffer(tessera::Array array, PJRT_Memory* place)
      : memory(place), spec_(array.spec()), array_(std::move(array)) {}

  const tessera::ArraySpec& spec() const { return spec_; }
  const tessera::TensorType& type() const { return spec_.type(); }
  const tessera::Client& client() const { return memory->device->client->client; }
  std::int64_t device() const { return memory->device->id(); }

  /// Throws if it has been deleted.
  tessera::Array array() const;
  bool is_deleted() const;
  /// Calls and loans keep the memory for as long as they need it.
  void drop();
  /// While it is lent, the memory stays, and no call overwrites it.
  void lend();
  void take_back();

  PJRT_Memory* memory;

private:
  tessera::ArraySpec spec_;
  mutable std::mutex mutex_;
  tessera::Array array_;
  std::vector<std::shared_ptr<void>> loans_;
};
