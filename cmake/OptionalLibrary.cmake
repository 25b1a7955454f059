find_package(PkgConfig QUIET)

# Links `target` with a pkg-config module if that is installed and FERRY_WITH_<name> is on. The
# target's sources then see FERRY_HAS_<name>, which is also set for the rest of the build.
macro(use_optional_library target name module)
  option(FERRY_WITH_${name} "Use ${module} if it is installed" ON)
  if(FERRY_WITH_${name} AND PKG_CONFIG_FOUND)
    pkg_check_modules(FERRY_${name} IMPORTED_TARGET GLOBAL ${module})
    set(FERRY_HAS_${name} ${FERRY_${name}_FOUND})
  endif()
  if(FERRY_HAS_${name})
    target_link_libraries(${target} PRIVATE PkgConfig::FERRY_${name})
    target_compile_definitions(${target} PRIVATE FERRY_HAS_${name})
  endif()
endmacro()
