#pragma once

#include "runtime/comm/transfers.hpp"
#include "runtime/queue.hpp"

namespace tessera::detail {

/// Carries out the communication steps of one frame, with the staging memory for those that leave the process.
class TransferRunner final : Job {
public:
  /// Appends the outboxes and inboxes, of `box_bytes` each, to the local `tables`.
  TransferRunner(const ClientState& client, const Assignment& assignment, int64_t box_bytes, BufferTables& tables);
  TransferRunner(const TransferRunner&) = delete;
  TransferRunner& operator=(const TransferRunner&) = delete;
  ~TransferRunner() override;

  /// One step, for the members that are `active`.
  struct Request {
    const Transfers* transfers = nullptr;
    std::string_view label;
    Runner* runner = nullptr;
    const std::vector<bool>* active = nullptr;
    bool aside = false;
  };
  void deliver(const Request& request);

  /// Delivers on another thread, if that has to wait for other processes. `join` then waits for that, and throws what
  /// it threw.
  void start(const Request& request);
  void join();

private:
  Fence* run() override {
    deliver(request_);
    return nullptr;
  }
  void retire() noexcept override {}

  void send(const Request& request, const Transfers::Batch& batch, int slot);
  void receive(const Request& request, const Transfers::Batch& batch, int slot);
  void add_up(const Request& request, const Transfers::Sum& sum);

  /// Memory for the devices, and that which the transport reads or writes. They differ if it cannot reach the devices'.
  struct Box {
    std::shared_ptr<std::byte> staged;
    std::shared_ptr<std::byte> posted;
  };
  const ClientState& client_;
  const BufferTables& tables_;
  std::array<std::vector<Box>, Transport::slots> outboxes_;  ///< For each end of this process.
  std::array<std::vector<Box>, Transport::slots> inboxes_;
  std::vector<Parcel> parcels_;

  Request request_;
  Event delivered_;
  QueueThread thread_;
};

/// The bytes that the `active` local members receive from other members.
int64_t bytes_received(const Transfers& transfers, const std::vector<bool>& active);

}  // namespace tessera::detail
