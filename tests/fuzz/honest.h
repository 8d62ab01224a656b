/* Keeps a fuzzer of libMIOpen from lying about its buffers, which no library could survive. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

enum { BUFFERS = 16, BUFFER_BYTES = 1 << 16 };

/* One of the buffers, which are made once. Work that is too large for them, or slow, is planned but not executed. */
void *buffer_at(int index);

#ifdef __cplusplus
}
#endif
