#include "codegen/code_state.hpp"
