# The GPU tests load whichever libcuda.so.1 they find. CTest gives them the stand-in.
file(GLOB standin_sources CONFIGURE_DEPENDS gpu/standin/*.cpp)
add_library(cuda_standin SHARED ${standin_sources})
set_target_properties(cuda_standin PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standin)
target_compile_features(cuda_standin PRIVATE cxx_std_20)
target_include_directories(cuda_standin PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(cuda_standin SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cuda_headers INTERFACE ${CMAKE_DL_LIBS})

block()
  set(suite_properties ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/standin)
  add_suite(gpu_tests gpu test_collectives cuda_headers)
  add_suite(gpu_reference_tests reference/gpu test_peers cuda_headers)
  add_test(NAME "gpu: the benchmark runs" COMMAND ferry-gpu-bench 1)
  set_tests_properties("gpu: the benchmark runs" PROPERTIES LABELS gpu TIMEOUT 120
    ENVIRONMENT "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/standin;STANDIN_CUDA=workers_may_wait")
endblock()
add_dependencies(gpu_tests cuda_standin ferry_command kv_cache)
add_dependencies(gpu_reference_tests cuda_standin)
add_dependencies(mover_tests cuda_standin)
target_compile_definitions(mover_tests PRIVATE TEST_HAS_CUDA)

# One command in place of CMake's CUDA language, whose flags clang-tidy cannot read.
if(CUDAToolkit_NVCC_EXECUTABLE)
  add_custom_command(OUTPUT kernels.o DEPFILE kernels.d DEPENDS reference/kernels/kernels.cu
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -O2 --Werror all-warnings -Xcompiler -fPIC
      -gencode arch=compute_75,code=compute_75 -gencode arch=compute_90,code=sm_90
      -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include -MD -MF kernels.d
      -c ${CMAKE_CURRENT_SOURCE_DIR}/reference/kernels/kernels.cu -o kernels.o)
  add_suite(kernel_tests reference/kernels test_peers cuda_headers CUDA::cudart_static)
  target_sources(kernel_tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernels.o)
endif()
