# An install finds its libraries by relative paths, so it can be moved. A wheel has the same layout under its
# environment's root, which puts the native program on the PATH with no Python in front of it.
if(SKBUILD)
  set(bin ${SKBUILD_SCRIPTS_DIR})
  set(root ${SKBUILD_DATA_DIR}/)
  set(licences ${SKBUILD_METADATA_DIR}/licenses/bundled)
  # The ways inside the archive, where auditwheel looks for the libraries.
  set(program_to_packed_root ../data)
  set(module_to_packed_root ../${SKBUILD_PROJECT_NAME}-${SKBUILD_PROJECT_VERSION_FULL}.data/data)
else()
  set(bin bin)
  set(root "")
  set(licences share/doc/pintpot/licenses)
endif()

# Runs `code` while installing, with `path` naming where `destination` then lies.
function(finish_install destination code)
  install(CODE "
    set(path [[${destination}]])
    cmake_path(ABSOLUTE_PATH path BASE_DIRECTORY \${CMAKE_INSTALL_PREFIX})
    cmake_path(ABSOLUTE_PATH path)
    string(PREPEND path \"\$ENV{DESTDIR}\")
    ${code}")
endfunction()

# The further arguments are the ways from `folder` to the root. PyPI's MPI lies in the root's lib.
function(install_binary target folder)
  list(TRANSFORM ARGN REPLACE ".+" "$ORIGIN/\\0/${library_parent}/pintpot:$ORIGIN/\\0/lib")
  list(JOIN ARGN : run_path)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH ${run_path})
  install(TARGETS ${target} DESTINATION ${folder})
  # The compiler adds the toolchain's folder, which an install must not keep.
  finish_install(${folder}/$<TARGET_FILE_NAME:${target}> "file(RPATH_SET FILE \${path} NEW_RPATH [[${run_path}]])")
endfunction()

install_binary(pintpot ${bin} .. ${program_to_packed_root})
set_target_properties(pintpot PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
install(DIRECTORY ${library_folder} DESTINATION ${root}${library_parent} USE_SOURCE_PERMISSIONS)

set(shells bash zsh fish)
set(scripts bash-completion/completions/pintpot zsh/site-functions/_pintpot fish/vendor_completions.d/pintpot.fish)
foreach(shell script IN ZIP_LISTS shells scripts)
  set(made ${CMAKE_BINARY_DIR}/completion.${shell})
  add_custom_command(TARGET pintpot POST_BUILD COMMAND pintpot completion ${shell} > ${made} BYPRODUCTS ${made})
  cmake_path(GET script PARENT_PATH folder)
  cmake_path(GET script FILENAME name)
  install(FILES ${made} DESTINATION ${root}share/${folder} RENAME ${name})
endforeach()

finish_install(${licences} "execute_process(
  COMMAND [[${script_python}]] -B [[${PROJECT_SOURCE_DIR}/tools/collect_licences.py]] [[${toolchain}]]
          [[${library_folder}]] \${path}
  COMMAND_ERROR_IS_FATAL ANY)")

if(TARGET pp_cuda)
  cmake_path(GET cublas_library PARENT_PATH run_path)
  if(SKBUILD)
    # Where NVIDIA's wheel lies: in an environment, in a system's own Python, or after `pip install --target`.
    get_directory_property(python_version DIRECTORY python DEFINITION Python_VERSION)
    string(REGEX MATCH "^[0-9]+\\.[0-9]+" python_version ${python_version})
    set(run_path lib/python${python_version}/site-packages lib64/python${python_version}/site-packages
                 lib/python${python_version}/dist-packages .)
    list(TRANSFORM run_path REPLACE ".+" "$ORIGIN/../../\\0/nvidia/cublas/lib")
    list(JOIN run_path : run_path)
    # Linked with it, so that there is room for it.
    set_target_properties(pp_cuda PROPERTIES BUILD_RPATH ${run_path})
  endif()
  finish_install(${root}${library_parent}/pintpot/pp_cuda.so "file(RPATH_SET FILE \${path} NEW_RPATH [[${run_path}]])")
endif()

if(SKBUILD)
  install_binary(_core pintpot .. ../../../.. ${module_to_packed_root})  # The first is for `pip install --target`.
  install(DIRECTORY ${CMAKE_BINARY_DIR}/python/pintpot DESTINATION . FILES_MATCHING PATTERN *.py PATTERN *.pyi
          PATTERN py.typed PATTERN __pycache__ EXCLUDE)
  get_directory_property(nanobind_folder DIRECTORY python DEFINITION nanobind_DIR)
  file(GLOB nanobind_licence ${nanobind_folder}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${nanobind_licence} DESTINATION ${licences}/nanobind)
else()
  install(FILES LICENSE DESTINATION ${licences})
  install(DIRECTORY include/pintpot DESTINATION include)
  install(TARGETS jobs engine DESTINATION lib/pintpot)
  install(FILES ${yaml_archive} DESTINATION lib/pintpot)
  include(CMakePackageConfigHelpers)
  configure_package_config_file(cmake/pintpot-config.cmake.in pintpot-config.cmake INSTALL_DESTINATION lib/cmake/pintpot)
  write_basic_package_version_file(pintpot-config-version.cmake COMPATIBILITY SameMinorVersion)
  install(FILES ${CMAKE_BINARY_DIR}/pintpot-config.cmake ${CMAKE_BINARY_DIR}/pintpot-config-version.cmake
          DESTINATION lib/cmake/pintpot)
endif()
