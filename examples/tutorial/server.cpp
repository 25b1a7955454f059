#include <algorithm>
#include <iostream>
#include <iterator>
#include <sstream>

#include "words.hpp"

std::vector<std::string> words_of(Text text) {
  if (text.backwards) std::ranges::reverse(text.letters);
  std::istringstream letters(text.letters);
  return {std::istream_iterator<std::string>(letters), {}};
}

ferry::Task<ferry::Result<void>> send_words(Text text, ferry::Writer<std::string> out) {
  const std::vector<std::string> words = words_of(std::move(text));
  if (words.empty()) co_return ferry::Error(ferry::Errc::invalid_argument, "there is no word");
  for (const std::string& word : words) FERRY_CO_TRY(co_await out.write(word));
  co_return {};
}

int main() {
  auto context = ferry::Context::create().expect("start ferry");
  auto worker = context.spawn_worker().expect("spawn a worker");
  worker.serve(count_words, [](Text text) { return words_of(std::move(text)).size(); });
  worker.serve(split, send_words);

  const auto keep_open = [](ferry::Endpoint client) { std::move(client).detach(); };
  auto listener = worker.listen("127.0.0.1:0", keep_open).wait().expect("listen");
  std::cout << listener.address() << '\n' << std::flush;
  std::cin.get();  // The worker has its own thread, and serves until the input ends.
}
