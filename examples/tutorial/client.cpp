#include <iostream>

#include "words.hpp"

using namespace std::chrono_literals;

ferry::Result<void> print_words(std::string_view address, const Text& text) {
  FERRY_TRY(auto context, ferry::Context::create());
  FERRY_TRY(auto worker, context.local_worker());
  FERRY_TRY(auto server, worker.connect(address).wait());

  FERRY_TRY(auto count, server.call(count_words, text).wait());
  std::cout << count << " words:";

  auto words = server.call(split, text, {.timeout = 5s});
  while (auto word = words.next().wait()) std::cout << ' ' << *word;
  std::cout << '\n';
  return words.status();
}

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: client ADDRESS TEXT\n";
    return 2;
  }
  auto printed = print_words(argv[1], {.letters = argv[2], .backwards = true});
  if (!printed) std::cerr << printed.error() << '\n';
  return printed ? 0 : 1;
}
