#include "services/cluster/directory/etcd/json.hpp"

#include <openssl/evp.h>

#include <charconv>

namespace ferry::detail::directory {

const Json& child(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

const Json::array_t& items(const Json& object, const char* name) {
  static const Json::array_t none;
  const auto* array = child(object, name).get_ptr<const Json::array_t*>();
  return array != nullptr ? *array : none;
}

std::int64_t number(const Json& object, const char* name) {
  if (const Json& field = child(object, name); field.is_number_integer())
    return field.get<std::int64_t>();
  const std::string digits = text(object, name);
  std::int64_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

std::string text(const Json& object, const char* name) {
  const auto* string = child(object, name).get_ptr<const Json::string_t*>();
  return string != nullptr ? *string : "";
}

std::string decoded(const Json& object, const char* name) {
  const std::string letters = text(object, name);
  std::string bytes(letters.size(), '\0');
  int size = ::EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                               reinterpret_cast<const unsigned char*>(letters.data()),
                               static_cast<int>(letters.size()));
  // OpenSSL counts the padding.
  size -= letters.ends_with("==") ? 2 : static_cast<int>(letters.ends_with('='));
  bytes.resize(size > 0 ? static_cast<std::size_t>(size) : 0);
  return bytes;
}

std::string base64(std::string_view bytes) {
  std::string letters((bytes.size() + 2) / 3 * 4 + 1, '\0');
  ::EVP_EncodeBlock(reinterpret_cast<unsigned char*>(letters.data()),
                    reinterpret_cast<const unsigned char*>(bytes.data()),
                    static_cast<int>(bytes.size()));
  letters.pop_back();
  return letters;
}

}  // namespace ferry::detail::directory
