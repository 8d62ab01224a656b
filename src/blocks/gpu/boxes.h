/* Planning and launching the product of boxes_args.h. */
#pragma once

#include "blocks/gpu/gpu.h"

#include "blocks/gpu/boxes_args.h"
#include "blocks/gpu/epilogue.h"

enum { BOX_LINE_BYTES = 128, BOX_PANEL_BYTES = BOX_LINE * BOX_LINE_BYTES };
enum { BOX_LONGEST = 256, BOX_LONGEST_STRIDE = 8 }; /* the copy engine's limits on one axis */

/* What a product asks of the GPU. It is cheap to work out, so that many can be compared. */
typedef struct {
    i64 jobs;
    double steps, slices;        /* of an average job, and of an average step */
    int width, reuses;           /* as in boxes_args and box_job */
    int stage_bytes[2], a_boxes; /* of a stage */
    int overrun;                 /* bytes that are read past a stage of b, to no purpose */
    bool cut_lines;              /* some lines cross the tensor's edge, which slows the copy engine */
    bool boxed;                  /* the copy engine stores the tiles */
    int sum_bytes;               /* of one stored sum */
    int run_bytes;               /* as in boxes_args */
    double waste;                /* bytes of the output's sectors for each byte stored */
    double bytes;                /* that cross the memory bus */
} boxes_load;

/* INFINITY if the rings do not fit. */
double boxes_seconds(const boxes_load *load, const kiln_device *device);

typedef struct {
    /* The caller fills these in. Of a divisor it gives the value, of a digit only the counts of phases, columns, groups
     * and splits, and it leaves out the rings, the fields and what the load says. */
    box_product args;
    boxed_tensor tensors[3]; /* the last if the load is boxed */
    bool transposed[2];      /* k counts the lines of a box, not the elements in a line */
    bool rows_inner;         /* the output's rows are neighbours, not its columns */

    const kernel *kernel;
    launch_shape shape;
} boxes_plan;

kiln_status boxes_build(boxes_plan *plan, const boxes_load *load, u32 type, const epilogue_form *epilogue,
                        kiln_device *device);
kiln_status boxes_launch(const boxes_plan *plan, const void *a, const void *b, epilogue_args epilogue, void *stream);
