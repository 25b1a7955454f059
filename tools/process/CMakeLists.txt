add_library(ferry_process STATIC process.cpp)
target_compile_features(ferry_process PUBLIC cxx_std_20)
target_include_directories(ferry_process PUBLIC ${PROJECT_SOURCE_DIR})
