find_package(doctest REQUIRED)
include(doctest)

# The library is what needs optimising, and that takes most of the time of compiling a test.
set(FERRY_TEST_OPTIMIZATION -O1 CACHE STRING "The level for the tests' own code in a release build")
add_compile_options($<$<CONFIG:Release>:${FERRY_TEST_OPTIMIZATION}>)
# Otherwise a test's instrumented copy of an inline function replaces the one in CAF's library, and
# ThreadSanitizer sees one side of a mailbox's synchronisation without the other.
if(FERRY_SANITIZE MATCHES thread)
  set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
endif()

add_library(test_main STATIC support/main.cpp support/process.cpp)
target_link_libraries(test_main PUBLIC doctest::doctest ferry_process)
target_include_directories(test_main PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
if(FERRY_SANITIZE)
  target_compile_definitions(test_main PUBLIC FERRY_SANITIZED)
endif()
# It makes and checks gigabytes of patterns.
target_compile_options(test_main PRIVATE -O2)

add_library(test_peers STATIC support/pair.cpp support/raw_socket.cpp)
target_link_libraries(test_peers PUBLIC test_main ferry)

# In other builds this target is only linted.
if(CAF_MAJOR_VERSION EQUAL 0)
  add_library(caf_under_tsan OBJECT EXCLUDE_FROM_ALL support/caf_under_tsan.cpp)
  target_link_libraries(caf_under_tsan PRIVATE ferry)
  if(FERRY_SANITIZE MATCHES thread)
    target_link_libraries(test_peers INTERFACE $<TARGET_OBJECTS:caf_under_tsan> ${CMAKE_DL_LIBS})
    add_dependencies(test_peers caf_under_tsan)
  endif()
endif()

add_library(test_nodes STATIC support/nodes.cpp)
target_link_libraries(test_nodes PUBLIC test_peers CAF::io)

add_library(test_collectives STATIC support/collectives.cpp)
target_link_libraries(test_collectives PUBLIC test_peers)
# It makes and checks every rank's data.
target_compile_options(test_collectives PRIVATE -O1)

# ThreadSanitizer runs the files that are about threads and endings. It leaves out those that move
# bulk data, measure, fork or limit the process, and counters.cpp, where plain copies change counters
# that a worker polls.
set(not_under_tsan
  actors/many_endpoints
  conformance/access_timeouts conformance/counters conformance/handler_limits conformance/messages
  conformance/range_lists conformance/remote_memory conformance/structured_messages
  faults/access faults/forks faults/kills faults/limits faults/rails faults/restrictions)
list(TRANSFORM not_under_tsan REPLACE .+ ${CMAKE_CURRENT_SOURCE_DIR}/\\0.cpp)

# Every file in `folder` becomes part of one program, whose cases get the folder as their label
# and `suite_properties` as well.
function(add_suite program folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(FERRY_SANITIZE MATCHES thread)
    list(REMOVE_ITEM sources ${not_under_tsan})
  endif()
  add_executable(${program} ${sources})
  target_link_libraries(${program} PRIVATE ${ARGN})
  doctest_discover_tests(${program} TEST_PREFIX "${folder}: "
    PROPERTIES LABELS ${folder} TIMEOUT 400 SKIP_RETURN_CODE 77 ${suite_properties})
endfunction()

# One suite for each layer of the library. The lower three call its internals.
add_suite(core_tests core test_main ferry_base)
add_suite(transport_tests transports test_main ferry_base)
add_suite(protocol_tests protocol test_main ferry_base)
block()
  # Its cases with GPU memory run on the stand-in driver of gpu/suites.cmake, where that is built.
  set(suite_properties ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/standin)
  add_suite(mover_tests transports/movers test_main ferry_base)
endblock()
add_suite(actor_tests actors test_nodes)
add_suite(service_tests services test_nodes)
if(FERRY_HAS_PMIX)
  target_compile_definitions(service_tests PRIVATE FERRY_HAS_PMIX)
endif()
# A test measures a mailbox. That compiles CAF 0.17's queues here, and they downcast their sentinel.
if(FERRY_SANITIZE MATCHES undefined)
  target_compile_options(service_tests PRIVATE -fno-sanitize=vptr)
endif()

# The directory is internal, so its suite links the library's objects.
add_library(test_etcd STATIC support/etcd.cpp)
target_link_libraries(test_etcd PUBLIC test_main)
if(FERRY_HAS_ETCD)
  target_compile_definitions(test_etcd PUBLIC FERRY_HAS_ETCD)
endif()
add_suite(directory_tests directory test_etcd ferry_base ferry_actors ferry_cluster ferry_directory)
target_sources(directory_tests PRIVATE support/raw_socket.cpp)
if(FERRY_SANITIZE MATCHES thread AND TARGET caf_under_tsan)
  target_link_libraries(directory_tests PRIVATE caf_under_tsan)
endif()

add_suite(cluster_tests cluster test_peers test_etcd)
add_suite(topic_tests topics test_nodes)
add_suite(collective_tests collectives test_collectives)

# What all layers promise together.
add_suite(api_tests api test_peers)
add_suite(conformance_tests conformance test_peers)
add_suite(fault_tests faults test_peers)
add_suite(reference_tests reference test_peers)

if(FERRY_HAS_VERBS)
  add_suite(verbs_tests verbs test_peers ${CMAKE_DL_LIBS})
  set_target_properties(verbs_tests PROPERTIES ENABLE_EXPORTS ON)
endif()

if(FERRY_BUILD_TOOLS)
  find_package(nlohmann_json REQUIRED)
  add_suite(command_tests commands test_etcd ferry nlohmann_json::nlohmann_json)
  target_compile_definitions(command_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  add_dependencies(command_tests ferry_command examples)
  add_test(NAME "commands: a short soak loses nothing" COMMAND ferry-soak 10s)
  set_tests_properties("commands: a short soak loses nothing" PROPERTIES LABELS commands TIMEOUT 120)
endif()

# These suites spend little of their run in their own code, and Clang compiles them in half the time
# without optimising. GCC gains almost nothing that way.
foreach(program actor_tests cluster_tests command_tests directory_tests topic_tests)
  if(TARGET ${program})
    target_compile_options(${program} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-O0>)
  endif()
endforeach()

if(FERRY_HAS_CUDA AND FERRY_BUILD_TOOLS)
  include(gpu/suites.cmake)
endif()

add_subdirectory(fuzz)

# These are only compiled, so a sanitizer would add nothing.
if(NOT FERRY_SANITIZE)
  # The code of the docs that is no whole program.
  file(GLOB snippet_sources CONFIGURE_DEPENDS docs/*.cpp)
  add_library(doc_snippets OBJECT ${snippet_sources})
  target_link_libraries(doc_snippets PRIVATE ferry doctest::doctest)
  add_subdirectory(compile_fail)
endif()

# What `./dev test-python` needs besides the package.
add_executable(python_peer EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/python/tests/peer.cpp)
target_link_libraries(python_peer PRIVATE ferry)
add_custom_target(python_test_programs)
add_dependencies(python_test_programs python_peer)
if(TARGET cuda_standin)
  add_dependencies(python_test_programs cuda_standin)
endif()
