/* The jobs of boxes.cu, and the rings through which its waves hand each other work. */
#pragma once

#include "blocks/gpu/boxes_args.h"
#include "blocks/gpu/hopper_copy.cuh"

#define WORKING_WAVES 8
#define JOB_STAGES 4

enum { JOB_RING = 2 }; /* after BOX_A and BOX_B */

struct box_job {
    i64 out;        /* the offset of its first column, in row 0 of the group */
    int row, group;
    u32 last;       /* the last column on each axis that the output has, as fields with their guards set */
    int steps;      /* negative after the last job */
    int full_steps; /* before the last chunk */
    int reuses;     /* boxes of a in a step */
    int count[BOX_LOOPS], first[BOX_LOOPS];
    box_corner corner[2];
};

/* Where a column lies in any tile. */
struct alignas(8) box_column {
    i32 offset;
    u32 fields;
};

struct books {
    box_column columns[2][BOX_WIDEST];
    box_job jobs[JOB_STAGES];
    u64 filled[3][BOX_MOST_STAGES], emptied[3][BOX_MOST_STAGES];
};
static_assert(sizeof(books) <= BOX_BOOK_BYTES, "the books must fit before the rings");

DEVICE books &the_books() { return *(books *)shared_memory(); }

/* A place in a ring, and the parity of the lap. */
struct turn {
    int stage, lap;
};

DEVICE void next_turn(turn &t, int stages) {
    if (++t.stage == stages) t.stage = 0, t.lap ^= 1;
}

DEVICE void await_filled(int ring, turn t) { gate_wait(&the_books().filled[ring][t.stage], t.lap); }
DEVICE void await_emptied(int ring, turn t) { gate_wait(&the_books().emptied[ring][t.stage], t.lap ^ 1); }

/* One arrival for the wave. */
DEVICE void release(int ring, int stage, bool wanted = true) {
    if (wanted && !lane_id()) gate_arrive(&the_books().emptied[ring][stage]);
}

DEVICE void move_corner(box_corner &corner, const box_corner &by, int times) {
    UNROLL
    for (int c = 0; c < BOX_RANK; c++) corner.at[c] += times * by.at[c];
}

DEVICE void move_coordinate(box_corner &corner, int coordinate, int by) {
    UNROLL
    for (int c = 0; c < BOX_RANK; c++) corner.at[c] += c == coordinate ? by : 0;
}

DEVICE void place_on_axis(const boxes_args &args, box_job &job, int a, int phase, int tile) {
    const box_axis &axis = args.axis[a];
    const box_phase &loop = args.phase[axis.first_phase + phase];
    int extent = (int)axis.extent.value, phases = (int)axis.phases.value, column = tile * extent;
    int present = quotient(axis.size - phase + phases - 1, axis.phases) - column;
    job.last += (u32)(MIN(present, extent) - 1) << axis.shift;
    job.out += (column * phases + phase) * axis.out_stride;

    int at = loop.start[BOX_B] + column * axis.stride, step = (int)axis.step.value;
    int skipped = quotient(MAX(step - axis.reach - at, 0), axis.step);
    int end = quotient(MAX(axis.limit - at + step - 1, 0), axis.step);
    job.count[a] = MAX(MIN(end, loop.steps) - skipped, 0);
    UNROLL
    for (int i = BOX_A; i <= BOX_B; i++) {
        move_coordinate(job.corner[i], axis.coordinate[i], i == BOX_A ? loop.start[BOX_A] : at);
        move_corner(job.corner[i], args.operand[i].per_step[a], skipped);
    }
}

/* Gives the job its share of the steps. */
DEVICE void place_in_split(const boxes_args &args, box_job &job, int split) {
    int in_chunk = job.count[0] * job.count[1] * job.count[2] * job.count[3], all = in_chunk * args.chunks;
    int first = quotient(all * split, args.splits);
    job.steps = quotient(all * (split + 1), args.splits) - first;
    job.full_steps = all - in_chunk - first;
    job.out += split * args.split_stride;
    UNROLL
    for (int l = 0; l < BOX_LOOPS; l++) {
        job.first[l] = 0;
        if (first && job.count[l] > 1) job.first[l] = (u32)first % job.count[l], first = (u32)first / job.count[l];
    }
}

DEVICE box_job job_of(const boxes_args &args, int number) {
    box_job job = {};
    int phases = take_digit(number, args.phases);
    phases += quotient(number, args.phase_turn);
    job.row = take_digit(number, args.row_tiles) * args.tile_rows;
    job.last = args.guards;
    UNROLL
    for (int a = 0; a < BOX_AXES; a++)
        place_on_axis(args, job, a, take_digit(phases, args.axis[a].phases), take_digit(number, args.axis[a].tiles));
    job.group = take_digit(number, args.groups);
    job.out += job.group * args.group_stride;
    UNROLL
    for (int i = BOX_A; i <= BOX_B; i++) {
        move_corner(job.corner[i], args.operand[i].per_row, job.row);
        move_corner(job.corner[i], args.operand[i].per_group, job.group);
    }
    job.count[BOX_CHUNKS] = args.chunks;
    job.reuses = 1;
    if (args.reuse_bytes) job.reuses = job.count[BOX_AXES - 1], job.count[BOX_AXES - 1] = job.reuses > 0;
    place_in_split(args, job, number);
    return job;
}

/* One thread works out the block's jobs, ahead of the others. */
DEVICE void announce_jobs(const boxes_args &args) {
    turn t = {};
    NO_UNROLL
    for (int number = block_id();; number += block_count(), next_turn(t, JOB_STAGES)) {
        box_job job = job_of(args, number);
        if (number >= args.jobs) job.steps = -1;
        await_emptied(JOB_RING, t);
        the_books().jobs[t.stage] = job;
        gate_arrive(&the_books().filled[JOB_RING][t.stage]);
        if (job.steps < 0) return;
    }
}

/* Every lane of a wave gets the next job. */
DEVICE box_job take_job(turn &t) {
    await_filled(JOB_RING, t);
    box_job job = the_books().jobs[t.stage];
    wave_barrier();
    release(JOB_RING, t.stage);
    next_turn(t, JOB_STAGES);
    return job;
}
