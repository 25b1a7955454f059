include(GNUInstallDirs)

list(PREPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
if(NOT TARGET CAF::core)
  find_package(CAF REQUIRED)
endif()
if(NOT CAF_MAJOR_VERSION EQUAL 0)
  # The ways to send and to monitor that 0.17 has too are deprecated in later versions.
  add_compile_options(-Wno-deprecated-declarations)
endif()
find_package(fmt REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(PkgConfig QUIET)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)

# The layers without CAF, which ThreadSanitizer can check, and the rest.
file(GLOB_RECURSE base_sources CONFIGURE_DEPENDS core/*.cpp transports/*.cpp protocol/*.cpp)
list(FILTER base_sources EXCLUDE REGEX "/(transports/verbs|core/gpu/cuda)/")
file(GLOB_RECURSE actor_sources CONFIGURE_DEPENDS actors/*.cpp services/*.cpp)
list(FILTER actor_sources EXCLUDE REGEX /services/cluster/)
file(GLOB_RECURSE cluster_sources CONFIGURE_DEPENDS services/cluster/*.cpp)
# The directory's back ends, which need no CAF.
file(GLOB directory_sources CONFIGURE_DEPENDS
  services/cluster/directory/backend.cpp services/cluster/directory/embedded/*.cpp)
list(FILTER cluster_sources EXCLUDE REGEX "/services/cluster/directory/(backend|embedded/|etcd/)")
add_library(ferry_base OBJECT ${base_sources})
add_library(ferry_actors OBJECT ${actor_sources})
add_library(ferry_cluster OBJECT ${cluster_sources})
add_library(ferry_directory OBJECT ${directory_sources})
set(dependencies Threads::Threads fmt::fmt OpenSSL::SSL spdlog::spdlog ${CMAKE_DL_LIBS})
foreach(part ferry_base ferry_actors ferry_cluster ferry_directory)
  set_target_properties(${part} PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
  target_compile_features(${part} PUBLIC cxx_std_20)
  target_compile_options(${part} PRIVATE -fno-semantic-interposition)
  target_include_directories(${part} PUBLIC include PRIVATE .)
  target_link_libraries(${part} PUBLIC ${dependencies})
endforeach()
target_link_libraries(ferry_actors PUBLIC CAF::core)
target_link_libraries(ferry_cluster PUBLIC CAF::core)
target_compile_definitions(ferry_actors PRIVATE FERRY_VERSION_TEXT="${PROJECT_VERSION}")
# These loops are vectorised in every build type. Fused multiply-adds would round differently from
# one processor to another.
set_source_files_properties(protocol/collective/reductions.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-ftree-vectorize;-ffp-contract=off")

# Only cuda.h is needed: the driver is loaded at run time.
if(FERRY_WITH_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(FERRY_WITH_CUDA AND CUDAToolkit_FOUND)
  set(FERRY_HAS_CUDA ON)
  file(GLOB cuda_sources CONFIGURE_DEPENDS core/gpu/cuda/*.cpp)
  target_sources(ferry_base PRIVATE ${cuda_sources})
  target_include_directories(ferry_base SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(ferry_base PRIVATE FERRY_HAS_CUDA)
endif()

# Links `part` with a pkg-config module if that is installed and FERRY_WITH_<name> is on. Its
# sources then see FERRY_HAS_<name>, which is also set for the rest of the build.
macro(ferry_use_if_installed part name module)
  if(FERRY_WITH_${name} AND PKG_CONFIG_FOUND)
    pkg_check_modules(FERRY_${name} IMPORTED_TARGET ${module})
    set(FERRY_HAS_${name} ${FERRY_${name}_FOUND})
  endif()
  if(FERRY_HAS_${name})
    target_link_libraries(${part} PUBLIC PkgConfig::FERRY_${name})
    target_compile_definitions(${part} PRIVATE FERRY_HAS_${name})
    list(APPEND dependencies ${FERRY_${name}_LINK_LIBRARIES})
    list(APPEND optional_modules ${module})
  endif()
endmacro()

set(optional_modules "")
ferry_use_if_installed(ferry_base HWLOC hwloc)
ferry_use_if_installed(ferry_actors PMIX pmix)
ferry_use_if_installed(ferry_base VERBS libibverbs)
if(FERRY_HAS_VERBS)
  file(GLOB_RECURSE verbs_sources CONFIGURE_DEPENDS transports/verbs/*.cpp)
  target_sources(ferry_base PRIVATE ${verbs_sources})
endif()

if(FERRY_WITH_ETCD)
  find_package(nlohmann_json 3 QUIET)
endif()
if(TARGET nlohmann_json::nlohmann_json)
  ferry_use_if_installed(ferry_directory ETCD libcurl)
endif()
if(FERRY_HAS_ETCD)
  file(GLOB etcd_sources CONFIGURE_DEPENDS services/cluster/directory/etcd/*.cpp)
  target_sources(ferry_directory PRIVATE ${etcd_sources})
  target_link_libraries(ferry_directory PRIVATE nlohmann_json::nlohmann_json)
endif()

add_library(ferry $<TARGET_OBJECTS:ferry_base> $<TARGET_OBJECTS:ferry_actors>
  $<TARGET_OBJECTS:ferry_cluster> $<TARGET_OBJECTS:ferry_directory>)
add_library(ferry::ferry ALIAS ferry)
target_compile_features(ferry PUBLIC cxx_std_20)
target_include_directories(ferry PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(ferry PUBLIC $<BUILD_INTERFACE:CAF::core> PRIVATE ${dependencies})
if(BUILD_SHARED_LIBS)
  # Releases keep the source and the wire compatible, and not the ABI.
  set_target_properties(ferry PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
  # Threads run its code as they end, so it is never unloaded.
  target_link_options(ferry PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map
    LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
endif()
