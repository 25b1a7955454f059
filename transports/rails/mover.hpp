#pragma once

#include "transports/rails/keeper.hpp"

namespace ferry::detail::rails {

/// Spreads large payloads over `link` and the rails that the connector adds, if the peer has such a
/// mover too. `link` must stay valid until the mover's `disconnect`.
std::shared_ptr<Mover> make_mover(Link& link, Keeper::Setting setting);

}  // namespace ferry::detail::rails
