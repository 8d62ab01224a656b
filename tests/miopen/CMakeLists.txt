# Each test_*.c here is one cmocka program that sees only the shared libraries, and runs on the best device.
enable_language(CXX)

add_library(miopen_support STATIC support.c layer.c)
target_include_directories(miopen_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(miopen_support PUBLIC TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(miopen_support PUBLIC MIOpen amdhip64 kiln ${CMOCKA_LIBRARY} Threads::Threads m ${CMAKE_DL_LIBS})

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS test_sources)
    get_filename_component(name ${source} NAME_WE)
    string(REPLACE test_ test_miopen_ name ${name})
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE miopen_support)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
endforeach()

# One source holds the header against abi.def in both languages. It links with libMIOpen alone, as a user's would.
configure_file(abi.c abi.cpp COPYONLY)
add_executable(miopen_abi_c abi.c)
add_executable(miopen_abi_cpp ${CMAKE_CURRENT_BINARY_DIR}/abi.cpp)
foreach(name miopen_abi_c miopen_abi_cpp)
    target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_compile_options(${name} PRIVATE -pedantic-errors)
    target_link_libraries(${name} PRIVATE MIOpen)
    add_test(NAME ${name} COMMAND ${name})
endforeach()

add_test(NAME miopen_exports
         COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DREADELF=${CMAKE_READELF} -DLIBRARY=$<TARGET_FILE:MIOpen>
                 -DHEADERS=${PROJECT_SOURCE_DIR}/compat/miopen/include -P ${CMAKE_CURRENT_SOURCE_DIR}/exports.cmake)

if(KILN_SANITIZE)
    set(outside_flags -fsanitize=${KILN_SANITIZE})
endif()
add_test(NAME miopen_outside
         COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DLIBDIR=${CMAKE_INSTALL_LIBDIR}
                 -DFLAGS=${outside_flags} -P ${CMAKE_CURRENT_SOURCE_DIR}/outside.cmake)
set_tests_properties(miopen_outside PROPERTIES ENVIRONMENT KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)

add_dependencies(test_miopen_commands kiln_cli)
