#pragma once

// Ferry for CAF actors: all of ferry.hpp, and the interface that needs CAF's headers.

#include "ferry/actor/remote.hpp"
#include "ferry/actor/spawn.hpp"
#include "ferry/actor/supervisor.hpp"
#include "ferry/actor/system.hpp"
#include "ferry/actor/types.hpp"
#include "ferry/object.hpp"
