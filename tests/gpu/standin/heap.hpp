#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <vector>

#include "tests/gpu/standin/standin.hpp"

// The stand-in's memory. Physical memory is a memfd. Device addresses are reserved and never
// mapped, and the stand-in itself uses a second mapping of the same layout.

// NOLINTNEXTLINE(readability-identifier-naming): cuda.h names it.
struct CUmemPoolHandle_st {
  int device = 0;
  bool is_shareable = false;
  unsigned access = 0;  ///< One bit for each device.
};

namespace standin {

inline constexpr std::size_t block_size = std::size_t{2} << 20;

struct Physical {
  /// Null if the GPU is full.
  static std::shared_ptr<Physical> create(std::size_t size, int device);
  /// Takes over a descriptor of another process's memory.
  static std::shared_ptr<Physical> import(int file);

  Physical() = default;
  Physical(const Physical&) = delete;
  Physical& operator=(const Physical&) = delete;
  ~Physical();

  int file = -1;
  std::size_t size = 0;
  ino_t inode = 0;
  int device = 0;
  bool is_own = false;
  bool is_shareable = false;  ///< For VMM.
};

struct Reservation {
  Reservation(std::size_t its_size, bool is_on_host);
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  void map(std::size_t offset, const Physical& memory) const;
  [[nodiscard]] CUdeviceptr start() const;

  std::size_t size;
  std::byte* bytes;
  void* address;
};

enum class Origin : std::uint8_t { device, managed, pinned, pool, vmm, ipc_import, pool_import };

struct Allocation {
  [[nodiscard]] bool has_context() const {
    return origin != Origin::pool && origin != Origin::vmm && origin != Origin::pool_import;
  }

  Origin origin;
  CUdeviceptr address;
  std::size_t size;
  std::shared_ptr<Reservation> reservation;
  std::shared_ptr<Physical> physical;
  std::size_t offset = 0;  ///< In `physical`.
  CUcontext context = current_context();
  std::shared_ptr<CUmemPoolHandle_st> pool = nullptr;
  unsigned access = 0;  ///< For VMM: one bit for each device.
  unsigned long long id = 0;
  int opens = 1;
};

struct Heap {
  [[nodiscard]] std::shared_ptr<Allocation> find(CUdeviceptr address) const;
  Allocation& add(Allocation allocation);
  /// Maps all of `physical` at new addresses, and adds `size` bytes of it as an allocation.
  Allocation& add(Origin origin, const std::shared_ptr<Physical>& physical, std::size_t offset,
                  std::size_t size);
  /// Aborts unless `address` is the base of an idle allocation of one of these origins.
  void remove(CUdeviceptr address, std::initializer_list<Origin> origins);

  std::mutex mutex;
  std::map<CUdeviceptr, std::shared_ptr<Allocation>, std::greater<>> allocations;
  unsigned long long last_id = 0;
};

Heap& heap();

/// Where the stand-in itself reaches some bytes.
struct Reached {
  [[nodiscard]] bool is_pageable() const { return allocations.empty(); }

  std::byte* bytes;
  std::vector<std::shared_ptr<Allocation>> allocations;  ///< Several only for VMM.
};

/// Aborts if the range leaves its allocation.
Reached reach(CUdeviceptr address, std::size_t size);

/// Names an allocation for another process, in the 64 bytes of CUDA's handles.
struct Handle {
  static Handle of(const Allocation& allocation);
  /// Opens it, so that freeing it aborts. Null if it has gone.
  [[nodiscard]] std::shared_ptr<Physical> open() const;

  pid_t process;
  int file;
  ino_t inode;
  std::size_t offset;
  std::size_t size;
  std::array<std::size_t, 4> unused;
};

}  // namespace standin
