file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB_RECURSE isa_sources CONFIGURE_DEPENDS *.isa.c)
file(GLOB_RECURSE dots_sources CONFIGURE_DEPENDS *.dots.c)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS *.cu *.cuh *_args.h *_inline.h)
list(FILTER sources EXCLUDE REGEX "\\.(isa|dots)\\.c$")

list(JOIN kernel_sources "|" joined)
add_custom_command(OUTPUT embedded.c DEPENDS ${kernel_sources} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR} -DFILES=${joined} -DOUTPUT=embedded.c
                           -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)

add_library(kiln_settings INTERFACE)
target_include_directories(kiln_settings INTERFACE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(kiln_settings INTERFACE KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln_settings INTERFACE OpenMP::OpenMP_C Threads::Threads m ${CMAKE_DL_LIBS})

add_library(kiln_common OBJECT ${sources} embedded.c)
target_link_libraries(kiln_common PRIVATE kiln_settings)
set(objects $<TARGET_OBJECTS:kiln_common>)

# Each *.isa.c file is compiled once for each instruction set: see blocks/cpu/isa.h.
set(isas portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(APPEND isas avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    list(APPEND isas neon)
endif()
set(neon_flags -DWITH_NEON)
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
# On x86, GCC does not otherwise interleave the vectors that a long formula takes side by side.
set_source_files_properties(ops/activation/cpu.isa.c ops/rnn/cpu_cells.isa.c PROPERTIES COMPILE_OPTIONS
                            "$<$<C_COMPILER_ID:GNU>:-fschedule-insns>;$<$<C_COMPILER_ID:GNU>:-fsched-pressure>")
foreach(isa IN LISTS isas)
    add_library(kiln_${isa} OBJECT ${isa_sources})
    target_compile_definitions(kiln_${isa} PRIVATE ISA=${isa})
    target_compile_options(kiln_${isa} PRIVATE ${${isa}_flags})
    target_link_libraries(kiln_${isa} PRIVATE kiln_settings)
    list(APPEND objects $<TARGET_OBJECTS:kiln_${isa}>)
endforeach()

# Each *.dots.c file is compiled once, for AVX-512 with its products of narrow numbers: see blocks/cpu/dots.h.
if(avx512 IN_LIST isas)
    add_library(kiln_dots OBJECT ${dots_sources})
    target_compile_definitions(kiln_dots PRIVATE ISA=avx512)
    target_compile_options(kiln_dots PRIVATE ${avx512_flags} -mavx512vnni -mavx512bf16 -mamx-tile -mamx-bf16 -mamx-int8)
    target_link_libraries(kiln_dots PRIVATE kiln_settings)
    list(APPEND objects $<TARGET_OBJECTS:kiln_dots>)
endif()

add_library(kiln SHARED ${objects})
target_include_directories(kiln PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(kiln PRIVATE kiln_settings)
target_link_options(kiln PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(kiln PROPERTIES SOVERSION 0 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# libkiln.a is one object whose internal names are local, so that they cannot clash with a program's.
add_custom_command(OUTPUT kiln.o DEPENDS kiln ${objects} COMMAND_EXPAND_LISTS VERBATIM
                   COMMAND ${CMAKE_LINKER} -r -d -o kiln.o ${objects}
                   COMMAND ${CMAKE_OBJCOPY} --localize-hidden --wildcard --keep-global-symbol=kiln_* kiln.o)
add_library(kiln_archive STATIC kiln.o)
target_link_libraries(kiln_archive INTERFACE ${OpenMP_C_LIB_NAMES} m ${CMAKE_DL_LIBS})
set_target_properties(kiln_archive PROPERTIES OUTPUT_NAME kiln EXPORT_NAME static LINKER_LANGUAGE C
                      ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

# The same code with its internal names in reach, for tests and the Python module.
add_library(kiln_static STATIC EXCLUDE_FROM_ALL ${objects})
target_link_libraries(kiln_static PUBLIC kiln_settings)
