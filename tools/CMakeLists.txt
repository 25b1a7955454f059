find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS ferry/*.cpp)
add_executable(ferry_command ${command_sources})
set_target_properties(ferry_command PROPERTIES OUTPUT_NAME ferry)
target_link_libraries(ferry_command PRIVATE
  ferry ferry_process CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)

file(GLOB_RECURSE soak_sources CONFIGURE_DEPENDS soak/*.cpp)
add_executable(ferry-soak ${soak_sources})
target_link_libraries(ferry-soak PRIVATE ferry ferry_process fmt::fmt)

if(FERRY_BUILD_BENCH)
  find_library(ZMQ_LIBRARY zmq REQUIRED)
  file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.cpp)
  add_executable(ferry-bench ${bench_sources})
  target_link_libraries(ferry-bench PRIVATE
    ferry ferry_process CAF::io CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json ${ZMQ_LIBRARY})

  find_library(UCP_LIBRARY ucp REQUIRED)
  find_library(UCS_LIBRARY ucs REQUIRED)
  add_executable(ferry-bench-ucx bench/ucx/main.cpp bench/pair.cpp)
  target_link_libraries(ferry-bench-ucx PRIVATE ferry_process ${UCP_LIBRARY} ${UCS_LIBRARY})

  find_package(PkgConfig REQUIRED)
  pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)
  add_executable(ferry-bench-grpc bench/grpc/main.cpp bench/pair.cpp)
  target_link_libraries(ferry-bench-grpc PRIVATE ferry_process PkgConfig::GRPC)

  add_executable(ferry-bench-turns bench/turns/main.cpp bench/plain_loops.cpp bench/typed_loops.cpp)
  target_link_libraries(ferry-bench-turns PRIVATE ferry ferry_process)

  file(GLOB cluster_bench_sources CONFIGURE_DEPENDS bench/cluster/*.cpp)
  add_executable(ferry-bench-cluster ${cluster_bench_sources})
  target_link_libraries(ferry-bench-cluster PRIVATE ferry ferry_process fmt::fmt)

  add_dependencies(ferry-bench
    ferry_command ferry-bench-cluster ferry-bench-grpc ferry-bench-turns ferry-bench-ucx)

  # MPI_HOME chooses another Open MPI than the system's.
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
  if(MPI_FOUND AND MPIEXEC_EXECUTABLE)
    add_executable(ferry-bench-mpi bench/mpi/main.cpp)
    target_link_libraries(ferry-bench-mpi PRIVATE ferry_process MPI::MPI_CXX)
    target_compile_definitions(ferry-bench-mpi PRIVATE MPI_LAUNCHER="${MPIEXEC_EXECUTABLE}")
    add_dependencies(ferry-bench ferry-bench-mpi)
  endif()

  find_program(ERLC erlc)
  if(ERLC)
    set(erlang_source ${CMAKE_CURRENT_SOURCE_DIR}/bench/erlang/ferry_bench.erl)
    add_custom_command(OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ferry_bench.beam
      COMMAND ${CMAKE_COMMAND} -E make_directory ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
      COMMAND ${ERLC} -Werror +warn_missing_spec_all -o ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${erlang_source}
      DEPENDS ${erlang_source})
    add_custom_target(ferry-bench-erlang DEPENDS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ferry_bench.beam)
    add_dependencies(ferry-bench ferry-bench-erlang)
  endif()
endif()

if(FERRY_HAS_CUDA)
  add_executable(ferry-gpu-bench gpu_bench/main.cpp)
  target_link_libraries(ferry-gpu-bench PRIVATE
    ferry ferry_process CUDA::cuda_driver fmt::fmt nlohmann_json::nlohmann_json)
  # CMake's run path would lead to the toolkit's stub in place of the driver.
  set_target_properties(ferry-gpu-bench PROPERTIES SKIP_BUILD_RPATH ON)
  target_link_options(ferry-gpu-bench PRIVATE LINKER:-rpath,$<TARGET_FILE_DIR:ferry>)
  add_dependencies(ferry-gpu-bench ferry_command)
endif()
