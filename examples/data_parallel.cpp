// Trains a logistic regression in data-parallel: each rank has a share of the samples, and an
// all-reduce adds up their gradients. Rank 0 then trains alone, and compares the two models.
// Run it under mpirun or a torchrun-style launcher. By itself it starts four processes.

#include <algorithm>
#include <array>
#include <cmath>
#include <ferry/ferry.hpp>
#include <iostream>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "launch.hpp"

namespace {

constexpr std::size_t features = 16;
constexpr int sample_count = 512;
constexpr int steps = 50;
constexpr float learning_rate = 2;

/// The ranks add in another order than one process does, so they round differently.
constexpr float tolerance = 1e-4F;

struct Sample {
  std::array<float, features> input;
  float label;
};

void randomize(std::span<float> values, std::mt19937& random) {
  std::ranges::generate(values,
                        [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
}

float predict(std::span<const float> weights, const Sample& sample) {
  const float score = std::inner_product(weights.begin(), weights.end(), sample.input.begin(), 0.F);
  return 1 / (1 + std::exp(-score));
}

/// One rank's share of the same generated samples, which hidden weights have labelled.
std::vector<Sample> load_samples(int rank, int ranks) {
  std::mt19937 random(1);
  std::array<float, features> hidden{};
  randomize(hidden, random);
  std::vector<Sample> share;
  for (int index = 0; index < sample_count; ++index) {
    Sample sample{};
    randomize(sample.input, random);
    sample.label = std::round(predict(hidden, sample));
    if (index % ranks == rank) share.push_back(sample);
  }
  return share;
}

std::vector<float> gradient_of(std::span<const float> weights, const std::vector<Sample>& samples) {
  std::vector<float> gradient(features);
  for (const Sample& sample : samples) {
    const float error = predict(weights, sample) - sample.label;
    for (std::size_t i = 0; i < features; ++i) gradient[i] += error * sample.input[i];
  }
  return gradient;
}

void descend(std::span<float> weights, std::span<const float> gradient) {
  for (std::size_t i = 0; i < features; ++i)
    weights[i] -= learning_rate * gradient[i] / sample_count;
}

/// Trains from the same start on all samples, and reports. True if that gives the same model.
bool matches_one_process(std::vector<float> alone, std::span<const float> together, int ranks) {
  const std::vector<Sample> samples = load_samples(0, 1);
  for (int step = 0; step < steps; ++step) descend(alone, gradient_of(alone, samples));
  const auto is_right = [together](const Sample& sample) {
    return std::round(predict(together, sample)) == sample.label;
  };
  const auto is_close = [](float a, float b) { return std::abs(a - b) <= tolerance; };
  const bool matches = std::ranges::equal(alone, together, is_close);
  std::cout << std::ranges::count_if(samples, is_right) << " of " << sample_count
            << " samples are classified correctly\nthe weights of " << ranks << " ranks "
            << (matches ? "match" : "do not match") << " one process's within " << tolerance
            << '\n';
  return matches;
}

ferry::Task<ferry::Result<bool>> train(ferry::Group group) {
  const std::vector<Sample> samples = load_samples(group.rank(), group.size());
  const ferry::Shape shape{features};

  // Every rank starts from rank 0's random weights.
  std::vector<float> start(features);
  std::mt19937 random(std::random_device{}());
  randomize(start, random);
  FERRY_CO_TRY(auto model, ferry::Tensor::adopt(shape, std::vector(start)));
  FERRY_CO_TRY(model, co_await group.broadcast(0, std::move(model)));
  FERRY_CO_TRY(const auto weights, model.view<float>());

  // Every rank gets the same sum, bit for bit, so their weights stay the same.
  for (int step = 0; step < steps; ++step) {
    FERRY_CO_TRY(auto gradient, ferry::Tensor::adopt(shape, gradient_of(weights, samples)));
    FERRY_CO_TRY(gradient, co_await group.all_reduce(std::move(gradient)));
    FERRY_CO_TRY(const auto sum, gradient.view<float>());
    descend(weights, sum);
  }

  const bool matches = group.rank() != 0 || matches_one_process(start, weights, group.size());
  FERRY_CO_TRY(co_await group.barrier());
  FERRY_CO_TRY(co_await std::move(group).close());
  co_return matches;
}

}  // namespace

int main() {
  if (!has_launcher()) return launch(4);
  const auto context = ferry::Context::create().expect("start ferry");
  const auto worker = context.local_worker().expect("make a local worker");
  const auto run = [&worker](ferry::Group group) {
    return worker.block_on(train, std::move(group));
  };
  const auto matches = ferry::Group::join(worker).wait().and_then(run);
  if (!matches) std::cerr << "data_parallel: " << matches.error().message() << '\n';
  return matches && *matches ? 0 : 1;
}
