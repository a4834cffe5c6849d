#pragma once

#include "runtime/queue.hpp"
#include "runtime/transfers.hpp"

namespace tessera::detail {

/// Carries out the communication steps of one frame, with the staging memory for those that leave the process.
class Courier final : Job {
public:
  /// Appends the outboxes and inboxes, of `box_bytes` each, to the local `tables`.
  Courier(const Fleet& fleet, int64_t box_bytes, BufferTables& tables);
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;
  ~Courier() override;

  /// One step, for the members that are `active`.
  struct Errand {
    const Transfers* transfers = nullptr;
    std::string_view label;
    Runner* runner = nullptr;
    const std::vector<bool>* active = nullptr;
    bool aside = false;
  };
  void deliver(const Errand& errand);

  /// Delivers on another thread. `join` then waits for that, and throws what it threw.
  void start(const Errand& errand);
  void join();

private:
  Fence* run() override {
    deliver(errand_);
    return nullptr;
  }
  void retire() noexcept override {}

  void send(const Errand& errand, const Transfers::Batch& batch, int slot);
  void receive(const Errand& errand, const Transfers::Batch& batch, int slot);

  /// Memory for the devices, and that which the transport reads or writes. They differ if it cannot reach the devices'.
  struct Box {
    std::shared_ptr<std::byte> staged;
    std::shared_ptr<std::byte> posted;
  };
  const Fleet& fleet_;
  std::array<Box, Transport::slots> outboxes_;
  std::array<Box, Transport::slots> inboxes_;

  Errand errand_;
  Event delivered_;
  QueueThread thread_;
};

/// The bytes that the `active` local members receive from other members.
int64_t bytes_received(const Transfers& transfers, const std::vector<bool>& active);

}  // namespace tessera::detail
