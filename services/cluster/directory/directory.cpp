#include "services/cluster/directory/directory.hpp"
