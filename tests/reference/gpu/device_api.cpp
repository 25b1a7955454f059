#include "tests/gpu/region_owner.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

const Options with_ipc{{"transports", "shm"}};

}  // namespace

TEST_CASE("an endpoint is usable for a device list as soon as it exists and logs nothing") {
  const Routine routine = [](const auto&) {
    const GpuOwner owner(with_ipc);
    const Region local = owner.worker.expose(gpu_pattern(data_size, 4));
    std::optional list = ok(DeviceList::create(
        gpu(), std::array{DeviceEntry{&owner.remote, &local}, DeviceEntry{&owner.remote}}));
    ok(owner.peer().flush());

    // A stream's copies stand for a kernel: they use the addresses that one would.
    std::array<DeviceView::Entry, 2> table{};
    REQUIRE(list->view().count == table.size());
    GatedStream stream(false);
    stream.copy(table.data(), list->view().entries, sizeof table);
    stream.finish();
    CHECK((table[0].remote_size == data_size + 8 && table[0].local_size == data_size &&
           table[1].local_size == 0));
    const std::uint64_t one = 1;
    stream.copy(table[0].remote, table[0].local, data_size);
    stream.copy(table[1].remote + counter_at, &one, sizeof one);
    CHECK(holds_pattern(owner.contents(1), data_size, 4));

    auto closing = owner.close();
    ok(owner.worker.sleep(20ms));
    CHECK_FALSE(closing.ready());
    list->after(stream.get());
    list.reset();
    ok(closing.wait());
    ok(owner.peer().clone().close());
  };
  const Outcome outcome = run(command_for(routine));
  CHECK(outcome.output == "");
  CHECK(outcome.status == 0);
}

TEST_CASE("a device list with no entries or host memory or a revoked region names the entry") {
  const GpuOwner owner(with_ipc);
  const Region on_host = owner.worker.expose(pattern(8));
  const Loopback ends(owner.worker);
  const RemoteRegion remote_host = ok(ends.client.open(ok(on_host.grant(Rights::write))));
  const Region on_gpu = owner.worker.expose(gpu_pattern(8));
  const RemoteRegion read_only = ok(ends.client.open(ok(on_gpu.grant(Rights::read))));
  const RemoteRegion good = ok(ends.client.open(ok(on_gpu.grant(Rights::write))));
  const auto refused = [&good](const DeviceEntry& second, Errc code, const char* cause) {
    const Error error =
        fails(DeviceList::create(gpu(), std::array{DeviceEntry{&good}, second}), code);
    check_mentions(error, "entry 1");
    check_mentions(error, cause);
  };
  check_mentions(fails(DeviceList::create(gpu(), {}), Errc::invalid_argument),
                 "at least one entry");
  refused({}, Errc::invalid_argument, "no remote region");
  refused({&remote_host}, Errc::invalid_argument, "host memory");
  refused({&owner.remote, &on_host}, Errc::invalid_argument, "local region is in host memory");
  refused({&read_only}, Errc::unauthorized, "writing");
  ok(owner.close());
  refused({&owner.remote}, Errc::unauthorized, "revoked");
}

TEST_CASE("a peer that kernels cannot reach is unsupported with the reason") {
  const GpuOwner over_tcp(Options{{"transports", "tcp"}});
  check_mentions(fails(DeviceList::create(gpu(), std::array{DeviceEntry{&over_tcp.remote}}),
                       Errc::unsupported),
                 "not shared memory");
  const GpuOwner without_ipc({{"transports", "shm"}, {"cuda_ipc", "off"}});
  check_mentions(fails(DeviceList::create(gpu(), std::array{DeviceEntry{&without_ipc.remote}}),
                       Errc::unsupported),
                 "cuda_ipc is off");
}

}  // namespace ferry::testing
