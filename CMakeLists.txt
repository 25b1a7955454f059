cmake_minimum_required(VERSION 3.25)

file(STRINGS include/ferry/version.hpp version_lines REGEX "^#define FERRY_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_numbers "${version_lines}")
list(JOIN version_numbers . version)
project(ferry VERSION ${version} LANGUAGES CXX
  DESCRIPTION "Messages between processes and machines, for C++20")

include(cmake/Options.cmake)

set(CMAKE_CXX_EXTENSIONS OFF)
# Most of a file's compile time is its headers, and more so for clang-tidy. So files are compiled in
# batches, and names in anonymous namespaces have to differ within a target.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
endif()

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

include(cmake/Library.cmake)
# Every message passes through this part, so optimising it saves the tests more time than it takes.
if(FERRY_SANITIZE)
  target_compile_options(ferry_base PRIVATE -O1)
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(FERRY_BUILD_TOOLS OR FERRY_BUILD_TESTS)
  add_subdirectory(tools/process)
endif()
if(FERRY_BUILD_TOOLS)
  add_subdirectory(tools)
endif()
if(FERRY_BUILD_TOOLS OR FERRY_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  add_subdirectory(python)
endif()
if(FERRY_INSTALL)
  include(cmake/Install.cmake)
endif()
if(FERRY_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
