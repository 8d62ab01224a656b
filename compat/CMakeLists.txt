# The stand-ins have a folder of their own, so that they never shadow a real ROCm by accident. It holds their headers
# and CMake packages too, and is laid out alike in the build tree and when installed.
include(CMakePackageConfigHelpers)
set(built ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kiln/compat)
set(installed ${CMAKE_INSTALL_LIBDIR}/kiln/compat)
file(MAKE_DIRECTORY ${built}/include)

function(add_stand_in library package soversion version)
    set(source ${CMAKE_CURRENT_SOURCE_DIR}/${package})
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${package}/*.c)
    add_library(${library} SHARED ${sources})
    target_include_directories(${library} PUBLIC ${source}/include PRIVATE ${source})
    target_link_libraries(${library} PRIVATE kiln Threads::Threads m)
    target_link_options(${library} PRIVATE LINKER:--version-script=${source}/exports.map)
    set_target_properties(${library} PROPERTIES SOVERSION ${soversion} LINK_DEPENDS ${source}/exports.map
                          LIBRARY_OUTPUT_DIRECTORY ${built} INSTALL_RPATH $ORIGIN/../.. BUILD_WITH_INSTALL_RPATH ON)

    file(CREATE_LINK ${source}/include/${package} ${built}/include/${package} SYMBOLIC)
    configure_file(cmake/${package}-config.cmake ${built}/cmake/${package}-config.cmake COPYONLY)
    write_basic_package_version_file(${built}/cmake/${package}-config-version.cmake VERSION ${version}
                                     COMPATIBILITY AnyNewerVersion)
    install(TARGETS ${library} LIBRARY DESTINATION ${installed})
    install(DIRECTORY ${source}/include ${built}/cmake DESTINATION ${installed})
endfunction()

add_stand_in(amdhip64 hip 6 6.3.0)
add_stand_in(MIOpen miopen 1 3.5.1)

# HIP's soname follows its major version, but these calls are the same in all.
foreach(major 5 7)
    file(CREATE_LINK libamdhip64.so.6 ${built}/libamdhip64.so.${major} SYMBOLIC)
    install(FILES ${built}/libamdhip64.so.${major} DESTINATION ${installed})
endforeach()

# On a machine with ROCm only MIOpen is replaced, so a second folder has that alone.
file(MAKE_DIRECTORY ${built}/../rocm)
foreach(name libMIOpen.so libMIOpen.so.1)
    file(CREATE_LINK ../compat/libMIOpen.so.1 ${built}/../rocm/${name} SYMBOLIC)
    install(FILES ${built}/../rocm/${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/kiln/rocm)
endforeach()

add_executable(miopen_call EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/miopen_call.c)
target_link_libraries(miopen_call PRIVATE MIOpen kiln m)
