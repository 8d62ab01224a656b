/* The product of boxes_args.h, for Hopper.
 * Tile:  each of two squads holds 64 rows by `width` columns, up to 256. They differ in their rows, their columns or
 *        their half of each step.
 * Flow:  a block stays for many jobs. One thread works the jobs out, one wave for each operand feeds a ring through the
 *        copy engine, and the squads multiply from the rings and store.
 * Why:   a width in steps of 8 lets the tiles of any layer fill the units evenly. With rings of their own, one box of b
 *        can outlast several of a, which spares the cache that all units share most of its traffic. */
#include "blocks/gpu/boxes_job.cuh"
#include "blocks/gpu/boxes_store.cuh"

#define FEEDER_REGISTERS 72
#define WORKER_REGISTERS 216

/* The compiler knows the result to be the same in all lanes. */
DEVICE int agreed(int value) { return wave_read(value, 0); }

/* ---- Feeding ---- */

DEVICE void fill_stage(const boxes_args &args, int side, box_corner corner, turn t) {
    const box_operand &o = args.operand[side];
    u64 *gate = &the_books().filled[side][t.stage];
    char *to = shared_memory() + o.ring_at + t.stage * o.stage_bytes;
    await_emptied(side, t);
    if (!is_elected()) return;
    mailbox_expect(gate, o.copies * o.copy_bytes);
    NO_UNROLL
    for (int i = 0; i < o.copies; i++, move_corner(corner, o.per_copy, 1))
        copy_box(to + i * o.copy_bytes, args.map[side], corner.at, gate);
}

DEVICE void feed(const boxes_args &args, int side) {
    const box_operand &o = args.operand[side];
    map_prefetch(args.map[side]);
    follow_last_launch();
    for (turn jobs = {}, t = {};;) {
        box_job job = take_job(jobs);
        int steps = agreed(job.steps), reuses = side == BOX_A ? agreed(job.reuses) : 1;
        if (steps < 0) return;
        UNROLL
        for (int l = 0; l < BOX_LOOPS; l++) {
            job.first[l] = agreed(job.first[l]), job.count[l] = agreed(job.count[l]);
            job.corner[side].at[l] = agreed(job.corner[side].at[l]);
        }
        NO_UNROLL
        for (; steps; steps--) {
            box_corner corner = job.corner[side];
            bool carry = true;
            UNROLL
            for (int l = 0; l < BOX_LOOPS; l++) {
                move_corner(corner, o.per_step[l], job.first[l]);
                job.first[l] += carry;
                carry = job.first[l] == job.count[l];
                if (carry) job.first[l] = 0;
            }
            NO_UNROLL
            for (int i = 0; i < reuses; i++, move_corner(corner, o.per_step[BOX_AXES - 1], 1), next_turn(t, o.stages))
                fill_stage(args, side, corner, t);
        }
    }
}

/* ---- Multiplying ---- */

/* The low word of squad_operand's descriptor, which counts in 16 bytes. */
DEVICE u32 operand_at(const box_operand &o, int squad, turn t) {
    u32 start = (shared_address(shared_memory()) & 0x3ffff) + o.ring_at + squad * o.squad_bytes;
    return (start + t.stage * o.stage_bytes) / 16 + ((u32)o.panel_bytes / 16 << 16);
}

/* The width is part of the instruction, so there is a loop for each. As one statement they compile in a fifth of the
 * time. The high word of both descriptors says that lines are swizzled, and lie 1024 bytes apart in eights. */
#if IS_BF16
#define TYPES "f32.bf16.bf16"
#else
#define TYPES "f32.f16.f16"
#endif
#define SLICE_BYTES(turned) ((turned) ? 16 * 128 : 32)
#define LABEL(n) ", width" #n
#define LOOP(n)                                                                                                        \
    "width" #n ": mov.b64 a, {%128, 0x40000040}; mov.b64 b, {%129, 0x40000040}; wgmma.fence.sync.aligned;"            \
    "wgmma.mma_async.sync.aligned.m64n" #n "k16." TYPES " {" NAMES_##n "}, a, b, 1, 1, 1, %134, %135;"                 \
    "wgmma.commit_group.sync.aligned; add.u32 %128, %128, %131; add.u32 %129, %129, %132; sub.u32 %130, %130, 1;"      \
    "setp.ne.u32 more, %130, 0; @more bra.uni width" #n "; bra.uni done;\n"

DEVICE void multiply_step(const boxes_args &args, frag_sum *sums, u32 a, u32 b, int slices) {
    asm volatile("{.reg .b64 a, b; .reg .pred more; widths: .branchtargets done" EVERY_WIDTH(LABEL) ";"
                 "brx.idx.uni %133, widths;" EVERY_WIDTH(LOOP) "done:}"
                 : SUMS_256(sums), "+r"(a), "+r"(b), "+r"(slices)
                 : "n"(SLICE_BYTES(A_TURNED) / 16), "n"(SLICE_BYTES(B_TURNED) / 16),
                   "r"((u32)args.width / 8), "n"(A_TURNED), "n"(B_TURNED));
}

/* A product is started before the last one is waited for, and only then are that one's stages released. */
DEVICE void multiply_job(const boxes_args &args, const box_job &job, int squad, frag_sum *sums, turn at[2]) {
    int steps = agreed(job.steps), full_steps = agreed(job.full_steps), reuses = agreed(job.reuses), held[2] = {-1, -1};
    NO_UNROLL
    for (int step = 0; step < steps; step++) {
        u32 b = operand_at(args.operand[BOX_B], squad, at[BOX_B]);
        await_filled(BOX_B, at[BOX_B]);
        NO_UNROLL
        for (int left = reuses; left; left--, b += (u32)args.reuse_bytes / 16) {
            await_filled(BOX_A, at[BOX_A]);
            multiply_step(args, sums, operand_at(args.operand[BOX_A], squad, at[BOX_A]), b,
                          step < full_steps ? args.slices : args.last_slices);
            squad_wait(1);
            release(BOX_A, held[BOX_A], held[BOX_A] >= 0), release(BOX_B, held[BOX_B], held[BOX_B] >= 0);
            held[BOX_A] = at[BOX_A].stage, held[BOX_B] = left == 1 ? at[BOX_B].stage : -1;
            next_turn(at[BOX_A], args.operand[BOX_A].stages);
        }
        next_turn(at[BOX_B], args.operand[BOX_B].stages);
    }
    squad_wait(0);
    squad_settle(sums, BOX_WIDEST / 16);
    release(BOX_A, held[BOX_A], steps), release(BOX_B, held[BOX_B], steps);
}

DEVICE void work(const boxes_args &args, int squad) {
    list_columns(args, squad);
    follow_last_launch();
    for (turn jobs = {}, at[2] = {};;) {
        box_job job = take_job(jobs);
        if (agreed(job.steps) < 0) return;
        row_biases biases = load_biases(args, job, squad);
        frag_sum sums[BOX_WIDEST / 16] = {};
        squad_settle(sums, BOX_WIDEST / 16);
        multiply_job(args, job, squad, sums, at);
        store_sums(args, job, squad, sums, biases);
    }
}

KERNEL(boxes, boxes_args, BOX_THREADS, 1) {
    if (thread_id() < 3 * BOX_MOST_STAGES) {
        int ring = thread_id() / BOX_MOST_STAGES, stage = thread_id() % BOX_MOST_STAGES;
        gate_open(&the_books().filled[ring][stage], 1);
        gate_open(&the_books().emptied[ring][stage], WORKING_WAVES + (ring == JOB_RING ? 2 : 0));
        squad_publish();
    }
    block_barrier();
    if (args.admits) admit_next_launch();
    int wave = agreed(wave_id());
    if (wave < WORKING_WAVES) {
        squad_grow(WORKER_REGISTERS);
        work(args, wave / SQUAD_WAVES);
    } else {
        squad_shrink(FEEDER_REGISTERS);
        if (wave == WORKING_WAVES + BOX_A) feed(args, BOX_A);
        else if (wave == WORKING_WAVES + BOX_B) feed(args, BOX_B);
        else if (thread_id() == (WORKING_WAVES + JOB_RING) * WAVE) announce_jobs(args);
    }
}
