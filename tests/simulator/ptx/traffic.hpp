#pragma once

#include "simulator/ptx/spaces.hpp"
#include "simulator/simulator.hpp"

namespace simulator::ptx {

/// The generic address of each lane.
using Addresses = std::array<Address, most_lanes>;

/// Adds the sectors and bank conflicts of one warp instruction, in which each of `lanes` touches `bytes`.
void count_traffic(const Addresses& addresses, Mask lanes, int bytes, Use use, Counts& counts);

}  // namespace simulator::ptx
