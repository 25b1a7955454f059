# The extension module. pip builds it through scikit-build-core, with the library linked in.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_core NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${native_sources})
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(_core SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(_core PRIVATE ferry::ferry)
# A process may also load another Ferry, whose symbols must not meet these.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD OFF COMPILE_WARNING_AS_ERROR OFF)
target_compile_options(nanobind-static PRIVATE -w)
install(TARGETS _core LIBRARY DESTINATION ferry)
