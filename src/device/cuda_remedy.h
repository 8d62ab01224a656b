/* What a user can do about the driver's errors. */
#pragma once

/* The end of a sentence, or "" where the driver's own words say it all. */
static inline const char *cuda_remedy(int code) {
    switch (code) {
    case 2: return "; free some of the GPU's memory, or use a smaller batch or a workspace limit";
    case 3: return "; a forked child cannot use CUDA once its parent has, so start workers with spawn or exec";
    case 35:
    case 222:
    case 803:
    case 804: return "; update the NVIDIA driver, and restart the machine if it was updated already";
    case 100: return "; check CUDA_VISIBLE_DEVICES, and that a container was given the GPU";
    case 201:
    case 400: return "; a stream or an event must be alive, and belong to this GPU's primary context";
    case 701:
    case 720: return "; this GPU has too little room for the kernel, so plan with another choice from kiln_find";
    case 700:
    case 714:
    case 715:
    case 716:
    case 719:
        return "; this or an earlier kernel failed, and the process must restart to use the GPU again. Check that each "
               "buffer is as large as its tensor, and set CUDA_LAUNCH_BLOCKING=1 to find the call";
    default: return "";
    }
}
