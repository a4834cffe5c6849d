#pragma once

// Loops, branches and calls. Their lambdas may use the values around them.

#include <tessera/ir/attributes.hpp>
#include <tessera/ir/math.hpp>

namespace tessera {

/// Replaces `state` by `body(state)` as long as `condition(state)`, an i1 scalar, holds.
TESSERA_DEFERRED Values while_loop(const Values& state, const std::function<Value(const Values&)>& condition,
                                   const Body& body, Caller caller = {});

/// Replaces `state` by `body(i, state)` for the scalars `i` from 0 up to `count`. They have the type of `count` if that
/// is a Value, and are otherwise i32, or i64 if that is too small.
TESSERA_DEFERRED Values for_loop(const Operand& count, const Values& state,
                                 const std::function<Values(const Value&, const Values&)>& body);

using Branch = std::function<Values()>;

/// Runs the branch that the i32 scalar `index` numbers, or the last if it is out of range.
TESSERA_DEFERRED Values switch_case(const Value& index, const std::vector<Branch>& branches, Caller caller = {});

/// Runs one of the branches, by the i1 scalar `condition`. Both return the same types.
TESSERA_DEFERRED Values if_else(const Value& condition, const Branch& if_true, const Branch& if_false,
                                Caller caller = {});

/// Returns `values`. The compiler shares no work and no resharded copy between what comes before and after.
TESSERA_DEFERRED Values optimization_barrier(const Values& values, Caller caller = {});

/// Calls the kernel that is given under `name` when the executable is loaded.
TESSERA_DEFERRED Values custom_call(const Builder& builder, std::string name, const Values& operands,
                                    std::vector<TensorType> results, CustomCallOptions options = {},
                                    Caller caller = {});

}  // namespace tessera
