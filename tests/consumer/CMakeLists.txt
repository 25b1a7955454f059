# A project that fetches Ferry from FERRY_URL, and checks that nothing else comes with it.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)
enable_testing()

set(FERRY_INSTALL ON)
foreach(dependency CUDA ETCD HWLOC PMIX VERBS)
  set(FERRY_WITH_${dependency} OFF)
endforeach()

include(FetchContent)
FetchContent_Declare(ferry GIT_REPOSITORY ${FERRY_URL} GIT_TAG main)
FetchContent_MakeAvailable(ferry)

get_cmake_property(cached CACHE_VARIABLES)
list(FILTER cached INCLUDE REGEX "^(FERRY_(BUILD|WITH|INSTALL|SANITIZE)|BUILD_SHARED_LIBS|CPACK_)")
get_directory_property(flags COMPILE_OPTIONS)
get_target_property(passed_on ferry::ferry INTERFACE_COMPILE_OPTIONS)
get_directory_property(folders DIRECTORY ${ferry_SOURCE_DIR} SUBDIRECTORIES)
if(cached OR flags OR passed_on OR folders OR CMAKE_BUILD_TYPE)
  message(FATAL_ERROR "Ferry brought: ${cached} ${flags} ${passed_on} ${folders} ${CMAKE_BUILD_TYPE}")
endif()

foreach(program server client counter)
  add_executable(${program} ${TUTORIAL}/${program}.cpp)
  target_link_libraries(${program} PRIVATE ferry::ferry)
endforeach()
