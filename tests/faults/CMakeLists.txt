# Tests that need more than the usual linking: a heap or a driver that fails on request, or ThreadSanitizer.
enable_language(CXX)

function(add_fault_test name)
    cmake_parse_arguments(PARSE_ARGV 1 the "" "" "SOURCES;LIBRARIES;WRAP;ENVIRONMENT")
    add_executable(${name} ${name}.c ${the_SOURCES})
    target_include_directories(${name} PRIVATE .. ${PROJECT_SOURCE_DIR}/include ${compat_headers})
    target_compile_definitions(${name} PRIVATE TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")
    target_link_libraries(${name} PRIVATE ${the_LIBRARIES} ${CMOCKA_LIBRARY})
    list(TRANSFORM the_WRAP PREPEND LINKER:--wrap=)
    target_link_options(${name} PRIVATE ${the_WRAP})
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT
                         "KILN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/${name}-cache;OMP_NUM_THREADS=1;${the_ENVIRONMENT}")
endfunction()

set(compat_headers $<TARGET_PROPERTY:MIOpen,INTERFACE_INCLUDE_DIRECTORIES>
                   $<TARGET_PROPERTY:amdhip64,INTERFACE_INCLUDE_DIRECTORIES>)
set(heap malloc calloc realloc posix_memalign free)
add_fault_test(test_memory SOURCES heap.c LIBRARIES test_support WRAP ${heap})
add_fault_test(test_miopen_memory SOURCES heap.c $<TARGET_OBJECTS:MIOpen> LIBRARIES miopen_script kiln_archive
               WRAP ${heap} ENVIRONMENT MIOPEN_LOG_LEVEL=1 MIOPEN_FIND_MODE=FAST)
add_fault_test(test_hip_memory SOURCES heap.c $<TARGET_OBJECTS:amdhip64> LIBRARIES kiln_archive WRAP ${heap}
               ENVIRONMENT KILN_DEVICE=cpu)
add_fault_test(test_cuda_driver LIBRARIES test_support WRAP dlopen dlsym)

# All that threads share lies in the core, the devices and the stand-ins, so only those are built a second time.
# With KILN_SANITIZE=thread the solvers are watched too.
if(KILN_SANITIZE AND NOT KILN_SANITIZE STREQUAL thread)
    return()
endif()

function(add_watched_library name exports)
    cmake_parse_arguments(PARSE_ARGV 2 the "" "" "SOURCES;LIBRARIES;INCLUDES")
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${the_SOURCES})
    add_library(${name} SHARED ${sources})
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${the_INCLUDES})
    target_compile_options(${name} PRIVATE -O0 -g1 PUBLIC -fsanitize=thread)
    target_link_options(${name} PRIVATE LINKER:--version-script=${exports} PUBLIC -fsanitize=thread)
    target_link_libraries(${name} PRIVATE ${the_LIBRARIES})
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

set(src ${PROJECT_SOURCE_DIR}/src)
add_watched_library(watched_kiln ${src}/exports.map SOURCES ${src}/core/*.c ${src}/device/*.c LIBRARIES kiln_static)
foreach(name miopen hip)
    set(folder ${PROJECT_SOURCE_DIR}/compat/${name})
    add_watched_library(watched_${name} ${folder}/exports.map SOURCES ${folder}/*.c INCLUDES ${folder} ${folder}/include
                        LIBRARIES watched_kiln m)
endforeach()
add_fault_test(test_races LIBRARIES watched_miopen watched_hip watched_kiln ENVIRONMENT KILN_DEVICE=cpu)
target_compile_definitions(test_races PRIVATE $<$<BOOL:${KILN_SANITIZE}>:SOLVERS_ARE_WATCHED>)
