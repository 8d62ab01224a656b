/* Which keys a query sees, and how lengths read from memory are clamped. Every solver asks here, so all agree. */
#pragma once

enum { MAX_LENGTH = 1 << 28, NO_LIMIT = 1 << 29 }; /* small enough that sums of positions fit in 32 bits */

typedef struct {
    i32 queries, keys; /* the most that a sequence may have */
    i32 before, after; /* a query sees this many keys on either side of its position, or NO_LIMIT */
    bool align_last;   /* a sequence's last query stands at its last key; otherwise its first at its first */
    bool generating;   /* a stored key length is seqlens_k, one less, and queries beyond the keys are padding */
} sequence_rule;

typedef struct {
    i32 queries, keys; /* the valid ones */
    i32 past;          /* query i stands at key past + i, which may be negative */
    i32 before, after;
} sequence;

ANYWHERE i32 clamp_index(i64 value, i32 highest) { return value < 0 ? 0 : value > highest ? highest : (i32)value; }

/* Each pointer is to this sequence's stored length, or null if there is none. */
ANYWHERE sequence sequence_of(sequence_rule rule, const i32 *query_length, const i32 *key_length) {
    i32 queries = query_length ? clamp_index(*query_length, rule.queries) : rule.queries;
    i32 keys = key_length ? clamp_index((i64)*key_length + rule.generating, rule.keys) : rule.keys;
    if (rule.generating && queries > keys) queries = keys;
    sequence s = {queries, keys, rule.align_last ? keys - queries : 0, rule.before, rule.after};
    return s;
}

/* A valid query sees the keys from first_key up to but not including end_key. Neither falls as the query rises. */
ANYWHERE i32 first_key(sequence s, i32 query) { return clamp_index(s.past + query - s.before, s.keys); }
ANYWHERE i32 end_key(sequence s, i32 query) { return clamp_index(s.past + query + s.after + 1, s.keys); }

/* The same from the other side: the queries that see a valid key. */
ANYWHERE i32 first_query(sequence s, i32 key) { return clamp_index(key - s.past - s.after, s.queries); }
ANYWHERE i32 end_query(sequence s, i32 key) { return clamp_index(key - s.past + s.before + 1, s.queries); }

/* One row of gqa_softmax: the softmax covers columns `low` to `end`, and the others below `written` get zeros. */
typedef struct {
    i32 low, end, written;
} softmax_span;

/* `rule.align_last` says whether the tokens follow a past. */
ANYWHERE softmax_span softmax_span_of(sequence_rule rule, const i32 *seqlens_k, i32 token) {
    sequence s = sequence_of(rule, 0, seqlens_k);
    i32 end = clamp_index(s.past + token + 1, rule.keys);
    softmax_span span = {clamp_index(end - 1 - rule.before, end), end, end > s.keys ? end : s.keys};
    return span;
}
