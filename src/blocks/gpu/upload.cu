/* Writes its own arguments to memory: see upload.h. */
#include "blocks/gpu/upload_args.h"

KERNEL(upload, upload_args, UPLOAD_THREADS, 1) {
    for (int i = thread_id(); i < args.count; i += UPLOAD_THREADS) args.to[i] = args.words[i];
}
