#include <xla/pjrt/c/pjrt_c_api.h>

#include <condition_variable>
#include <deque>
#include <mutex>

#include <tessera/tessera.hpp>
