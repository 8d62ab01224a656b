/* The products that attention's working squads start on Hopper's matrix unit. */
#pragma once

#include "blocks/gpu/hopper_fp8.cuh"
#include "ops/attention/hopper_pipeline.cuh"

DEVICE u64 operand_at(char *tile, int rows, int row, int col) {
    return squad_operand((const elem *)tile, rows, PANEL_COLS, row, col);
}

/* Starts s = the squad's rows of an own tile times a tile of the others. */
DEVICE void start_scores(frag_sum *s, char *own, int squad, char *other, int size) {
    squad_start();
    UNROLL
    for (int k = 0; k < size; k += 16) {
        u64 a = operand_at(own, ROWS, 64 * squad, k), b = operand_at(other, COLS, 0, k);
        if constexpr (FP8 != 0) squad_multiply_fp8<COLS, TYPE>(s, a, b, k > 0);
        else squad_multiply<COLS, false, false>(s, a, b, k > 0, elem());
    }
    squad_commit();
}

/* If the gain is negative, the squad turns over the signs of its FP8 queries. */
DEVICE void take_sign_of_gain(const attention_args &args, turn own, int squad) {
    if (!(signed_gain(args) < 0)) return;
    NO_UNROLL
    for (int col = 0; col < HEAD_ELEMS; col += PANEL_COLS) {
        u32 *words = (u32 *)panel_at((elem *)own_head_tile(own), ROWS, PANEL_COLS, 16 * wave_id(), col);
        NO_UNROLL
        for (int row = 0; row < 16; row++) words[row * WAVE + lane_id()] ^= 0x80808080;
    }
    squad_publish();
    squad_barrier(1 + SQUADS + squad);
}

/* As squad_settle. */
template <int COUNT> DEVICE void settle_weights(frag_a (&weights)[COUNT]) {
    UNROLL
    for (int i = 0; i < 4 * COUNT; i++) asm volatile("" : "+r"(weights[i / 4].r[i % 4]));
}

/* Starts sums += weights times a tile of the others. */
template <int FRAGS> DEVICE void start_sums(frag_sum (&sums)[FRAGS], frag_a (&weights)[SCORE_FRAGS], char *other) {
    /* An instruction must fit in the registers that the block started with, which only two squads make enough. */
    const int first = FRAGS == 16 && SQUADS == 2 ? 256 : MIN(16 * FRAGS, 128), rest = 16 * FRAGS - first;
    squad_settle(sums, FRAGS);
    settle_weights(weights);
    squad_start();
    UNROLL
    for (int n = 0; n < SCORE_FRAGS; n++) {
        squad_multiply<first, true>(sums, weights[n], operand_at(other, COLS, 16 * n, 0), true, elem());
        if constexpr (rest > 0)
            squad_multiply<rest, true>(sums + 8, weights[n], operand_at(other, COLS, 16 * n, first), true, elem());
    }
    squad_commit();
}
