# The HIP back end on a double of ROCm, which is laid out as an installation: this folder of the build is a ROCM_PATH.
add_library(rocm_double SHARED double.c)
target_link_libraries(rocm_double PRIVATE test_support)
target_link_options(rocm_double PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(rocm_double PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 6
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
foreach(name libhiprtc.so.6 libamd_comgr.so.2)
    file(CREATE_LINK libamdhip64.so.6 ${CMAKE_CURRENT_BINARY_DIR}/lib/${name} SYMBOLIC)
endforeach()

# A program as a user of ROCm would link it: with the runtime, and with the shared libraries.
add_executable(test_hip_device test_hip_device.c)
target_include_directories(test_hip_device PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_hip_device PRIVATE rocm_double MIOpen kiln ${CMOCKA_LIBRARY} m)

add_executable(test_rocm_commands test_rocm_commands.c)
target_link_libraries(test_rocm_commands PRIVATE test_support)
target_compile_definitions(test_rocm_commands PRIVATE DOUBLE_DIR="${CMAKE_CURRENT_BINARY_DIR}"
                           LIBRARY_DIR="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
add_dependencies(test_rocm_commands rocm_double kiln_cli amdhip64 MIOpen)

foreach(name test_hip_device test_rocm_commands)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "KILN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache;OMP_NUM_THREADS=1")
endforeach()
# AMD's own libraries leak, and ASan allows no RTLD_DEEPBIND.
set_tests_properties(test_rocm_commands PROPERTIES LABELS kernels)
