#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

// The JSON of etcd's gateway. It leaves out fields that are zero or empty, writes 64-bit numbers as
// strings, and bytes in base64. The readers give zero or nothing for a field of the wrong type too.

namespace ferry::detail::directory {

using Json = nlohmann::json;

const Json& child(const Json& object, const char* name);
/// The elements of an array.
const Json::array_t& items(const Json& object, const char* name);
std::int64_t number(const Json& object, const char* name);
std::string text(const Json& object, const char* name);
std::string decoded(const Json& object, const char* name);
inline bool flag(const Json& object, const char* name) { return child(object, name) == true; }

inline std::int64_t header_number(const Json& answer, const char* name) {
  return number(child(answer, "header"), name);
}

std::string base64(std::string_view bytes);

}  // namespace ferry::detail::directory
