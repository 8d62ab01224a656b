/* The jobs of boxes.cu, and the rings through which its waves hand each other work. */
#pragma once

#include "blocks/gpu/boxes_args.h"
#include "blocks/gpu/hopper_copy.cuh"

#define WORKING_WAVES 8
#define JOB_STAGES 4

enum { JOB_RING = 2 }; /* after BOX_A and BOX_B */

struct box_job {
    i64 out; /* the offset of its first column, in row 0 of the group */
    int row, group;
    u32 last;       /* the last column on each axis that the output has, as fields with their guards set */
    int steps;      /* negative after the last job */
    int full_steps; /* before the last chunk */
    int reuses;     /* boxes of a in a step */
    int count[BOX_LOOPS], first[BOX_LOOPS];
    box_corner corner[3];
};

/* Where a column lies in any tile. */
struct alignas(8) box_column {
    i32 offset;
    u32 fields;
};

struct books {
    box_product product; /* a copy: each first touch of the kernel's arguments would wait for memory in turn */
    box_column columns[2][BOX_WIDEST];
    box_job jobs[JOB_STAGES];
    u64 filled[3][BOX_MOST_STAGES], emptied[3][BOX_MOST_STAGES];
    bytes16 sink; /* takes stores that mean nothing, */
    u64 spare;    /* and this arrivals */
};
static_assert(sizeof(books) <= BOX_BOOK_BYTES, "the books must fit before the rings");

DEVICE books &the_books() { return *(books *)shared_memory(); }

DEVICE void open_books(const box_product &product) {
    books &b = the_books();
    const bytes16 *from = (const bytes16 *)&product;
    asm("" : "+l"(from)); /* so that it is read as global memory, all at once */
    bytes16 part = from[MIN(thread_id(), (int)sizeof product / 16 - 1)];
    if (wave_id() < BOX_MOST_STAGES && is_elected()) {
        UNROLL
        for (int ring = 0; ring < 3; ring++) {
            gate_open(&b.filled[ring][wave_id()], 1);
            gate_open(&b.emptied[ring][wave_id()], WORKING_WAVES + (ring == JOB_RING ? 2 : 0));
        }
        if (!wave_id()) gate_open(&b.spare, 1 << 16);
        squad_publish();
    }
    if (thread_id() < sizeof product / 16) ((bytes16 *)&b.product)[thread_id()] = part;
    block_barrier();
}

/* A place in a ring, and the parity of the lap. */
struct turn {
    int stage, lap;
};

DEVICE void next_turn(turn &t, int stages) {
    if (++t.stage == stages) t.stage = 0, t.lap ^= 1;
}

DEVICE void await_filled(int ring, turn t) { gate_wait(&the_books().filled[ring][t.stage], t.lap); }
DEVICE void await_emptied(int ring, turn t) { gate_wait(&the_books().emptied[ring][t.stage], t.lap ^ 1); }

/* The compiler knows the result to be the same in all lanes. */
DEVICE int agreed(int value) { return wave_read(value, 0); }

DEVICE void move_corner(box_corner &corner, const box_corner &by, int times) {
    UNROLL
    for (int c = 0; c < BOX_RANK; c++) corner.at[c] += times * by.at[c];
}

DEVICE int digit_of(int number, const box_digit &digit) {
    number = quotient(number, digit.below);
    return take_digit(number, digit.count);
}

/* ---- One wave works out the block's jobs ahead. Each lane has an axis, a loop and a coordinate. ---- */

/* Gives the length of the axis's loop. */
DEVICE int place_on_axis(const box_product &p, box_job &job, int number, int a, u32 &last, i64 &out) {
    const box_axis &axis = p.axis[a];
    int phase = digit_of(number, axis.phase), phases = (int)axis.phase.count.value;
    int extent = (int)axis.column.count.value, column = digit_of(number, axis.tile) * extent;
    int present = quotient(axis.size - phase + phases - 1, axis.phase.count) - column;
    last = (u32)(MIN(present, extent) - 1) << axis.shift;
    out = (job.corner[BOX_OUT].at[1 + a] = column * phases + phase) * axis.out_stride;

    const box_phase &loop = p.phase[axis.first_phase + phase];
    int at = loop.start[BOX_B] + column * axis.stride, step = (int)axis.step.value, in_a = axis.coordinate[BOX_A];
    int skipped = quotient(MAX(step - axis.reach - at, 0), axis.step);
    int end = quotient(MAX(axis.limit - at + step - 1, 0), axis.step);
    job.corner[BOX_A].at[in_a] += loop.start[BOX_A] + skipped * p.operand[BOX_A].per_step[a].at[in_a];
    job.corner[BOX_B].at[axis.coordinate[BOX_B]] += at + skipped * step;
    return MAX(MIN(end, loop.steps) - skipped, 0);
}

/* Gives the job its split's share of the steps. `count` is the length of the lane's loop. */
DEVICE void place_in_loops(const box_product &p, box_job &job, int split, int count) {
    int reuses = p.reuse_bytes ? wave_read(count, BOX_AXES - 1) : 1, in_chunk = 1, below = 1;
    if (p.reuse_bytes && lane_id() == BOX_AXES - 1) count = reuses > 0;
    UNROLL
    for (int l = 0; l < BOX_AXES; l++) {
        in_chunk *= (int)wave_read(count, l);
        if (l < lane_id()) below = in_chunk;
    }
    int all = in_chunk * p.chunks, first = quotient(all * split, p.split.count);
    if (lane_id() >= BOX_LOOPS) return;
    job.count[lane_id()] = count;
    job.first[lane_id()] = first ? (u32)first / below % count : 0;
    job.steps = quotient(all * (split + 1), p.split.count) - first;
    job.full_steps = all - in_chunk - first;
    job.reuses = reuses;
}

DEVICE void describe_job(const box_product &p, box_job &job, int number) {
    int row = digit_of(number, p.row_tile) * p.tile_rows, group = digit_of(number, p.group);
    int split = quotient(number, p.split.below), lane = lane_id(), count = p.chunks;
    UNROLL
    for (int i = BOX_A; i <= BOX_B; i++)
        if (lane < BOX_RANK)
            job.corner[i].at[lane] = row * p.operand[i].per_row.at[lane] + group * p.operand[i].per_group.at[lane];
    wave_barrier();
    u32 last = 0;
    i64 out = 0;
    if (lane < BOX_AXES) count = place_on_axis(p, job, number, lane, last, out);
    UNROLL
    for (int mask = 1; mask < BOX_AXES; mask *= 2) {
        last += wave_read_xor(last, mask);
        out += (i64)wave_read_xor((u32)(out >> 32), mask) << 32 | wave_read_xor((u32)out, mask);
    }
    if (!lane) {
        job.corner[BOX_OUT].at[0] = group * p.rows + row;
        job.row = row, job.group = group, job.last = p.guards + last;
        job.out = out + group * p.group_stride + split * p.split_stride;
    }
    place_in_loops(p, job, split, count);
}

/* Phases and the edges of an image make some jobs shorter. A block that kept its place in each round could get none. */
DEVICE void announce_jobs(const box_product &p) {
    turn t = {};
    NO_UNROLL
    for (int first = 0, place = block_id();; first += block_count(), place += p.stagger, next_turn(t, JOB_STAGES)) {
        if (place >= block_count()) place -= block_count();
        int number = first + place;
        await_emptied(JOB_RING, t);
        if (number < p.jobs) describe_job(p, the_books().jobs[t.stage], number);
        else the_books().jobs[t.stage].steps = -1;
        wave_barrier();
        if (!lane_id()) gate_arrive(&the_books().filled[JOB_RING][t.stage]);
        if (number >= p.jobs) return;
    }
}

/* Every lane of a wave gets the next job. */
DEVICE box_job take_job(turn &t) {
    await_filled(JOB_RING, t);
    box_job job = the_books().jobs[t.stage];
    wave_barrier();
    if (!lane_id()) gate_arrive(&the_books().emptied[JOB_RING][t.stage]);
    next_turn(t, JOB_STAGES);
    return job;
}
