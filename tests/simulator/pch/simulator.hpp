#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include <tessera/core/box.hpp>
#include <tessera/core/scalar.hpp>
