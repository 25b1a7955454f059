cmake_minimum_required(VERSION 3.25)

file(STRINGS include/ferry/version.hpp version_lines REGEX "^#define FERRY_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_numbers "${version_lines}")
list(JOIN version_numbers . version)
project(ferry VERSION ${version} LANGUAGES CXX)

option(FERRY_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FERRY_BUILD_TOOLS "Build the ferry command and the examples" ${PROJECT_IS_TOP_LEVEL})
option(FERRY_BUILD_BENCH "Build the comparison with other libraries; needs ZeroMQ" OFF)
set(FERRY_SANITIZE "" CACHE STRING "A list for -fsanitize=, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
# Most of a file's compile time is its headers, and more so for clang-tidy. So files are compiled in
# batches, and names in anonymous namespaces have to differ within a target.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

add_compile_options(-Wall -Wextra -Wpedantic -Wconversion)
# GCC takes every file of a batch for a header, and cannot see which half of a Result is in use.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage;-Wno-maybe-uninitialized>")
if(FERRY_SANITIZE)
  add_compile_options(-fsanitize=${FERRY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${FERRY_SANITIZE})
endif()
if(FERRY_SANITIZE MATCHES address)
  add_compile_definitions(FERRY_NO_BLOCK_CACHE)
endif()

find_package(CAF REQUIRED)
if(CAF_MAJOR_VERSION GREATER 0)
  # The ways to send and to monitor that 0.17 has too are deprecated there.
  add_compile_options(-Wno-deprecated-declarations)
endif()
find_package(fmt REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
include(OptionalLibrary)

# The layers without CAF, which ThreadSanitizer can check.
file(GLOB_RECURSE base_sources CONFIGURE_DEPENDS
  core/*.cpp transports/*.cpp actors/mailbox/*.cpp actors/protocol/*.cpp)
list(FILTER base_sources EXCLUDE REGEX /transports/verbs/)
add_library(ferry_base STATIC ${base_sources})
target_compile_features(ferry_base PUBLIC cxx_std_20)
target_include_directories(ferry_base PUBLIC include PRIVATE .)
target_link_libraries(ferry_base PUBLIC Threads::Threads PRIVATE fmt::fmt OpenSSL::SSL spdlog::spdlog)

file(GLOB actor_sources CONFIGURE_DEPENDS
  actors/*.cpp actors/active/*.cpp actors/caf/*.cpp actors/group/*.cpp actors/memory/*.cpp
  actors/remote/*.cpp actors/supervision/*.cpp)
add_library(ferry STATIC ${actor_sources})
add_library(ferry::ferry ALIAS ferry)
target_include_directories(ferry PRIVATE .)
target_link_libraries(ferry PUBLIC ferry_base CAF::core PRIVATE fmt::fmt)
# Only cuda.h is needed: the driver is loaded at run time.
option(FERRY_WITH_CUDA "Use the CUDA Toolkit if it is installed" ON)
if(FERRY_WITH_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(FERRY_WITH_CUDA AND CUDAToolkit_FOUND)
  set(FERRY_HAS_CUDA ON)
  target_include_directories(ferry_base SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(ferry_base PRIVATE FERRY_HAS_CUDA)
  target_link_libraries(ferry_base PRIVATE ${CMAKE_DL_LIBS})
endif()

use_optional_library(ferry_base VERBS libibverbs)
if(FERRY_HAS_VERBS)
  file(GLOB verbs_sources CONFIGURE_DEPENDS transports/verbs/*.cpp)
  target_sources(ferry_base PRIVATE ${verbs_sources})
endif()

use_optional_library(ferry_base HWLOC hwloc)
use_optional_library(ferry PMIX pmix)
target_compile_definitions(ferry PRIVATE FERRY_VERSION_TEXT="${version}")

if(FERRY_BUILD_TOOLS OR FERRY_BUILD_TESTS)
  add_subdirectory(tools/process)
endif()
if(FERRY_BUILD_TOOLS)
  add_subdirectory(tools)
  add_subdirectory(examples)
endif()
if(FERRY_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
