#!/bin/sh
# run.sh BUILD NAME SECONDS: one fuzzer of a libFuzzer build. Its corpus, and any input that fails, stay in BUILD.
export KILN_CACHE_DIR="$1/no-cache" MIOPEN_LOG_LEVEL=1 OMP_NUM_THREADS=1
export ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=256 UBSAN_OPTIONS=print_stacktrace=1
exec "$1/bin/fuzz_$2" "$1/corpus/$2" -artifact_prefix="$1/$2-" -max_total_time="$3" -max_len=2048 -timeout=25 \
    -len_control=10 -malloc_limit_mb=1000000000 -close_fd_mask=2 -print_final_stats=1 -print_funcs=0 -verbosity=0
