#pragma once

// The reshard planner. It needs fmt and range-v3, and neither the compiler nor the runtime.

#include <tessera/core.hpp>
#include <tessera/reshard/definitions/planner.hpp>
#include <tessera/reshard/picture.hpp>
#include <tessera/reshard/plan_builder.hpp>
